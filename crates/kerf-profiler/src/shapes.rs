//! Lists of shapes, in CSV.

use crate::{
    named,
    sheet::{self, size},
};
use anyhow::{Result, anyhow, bail, ensure};
use clap::Args;
use serde::{Deserialize, Serialize};
use std::{path::PathBuf, str::FromStr};
use strum::{EnumString, VariantNames};

/// The shapes that Kerf's own figures are measured on.
pub const BUILT_IN: &str = include_str!("../shapes.csv");

const COLUMNS: [&str; 8] = ["suite", "name", "batch", "m", "n", "k", "a_layout", "b_layout"];

/// Whether an operand's last axis is contiguous, or it is a transposed view.
#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumString, VariantNames, Serialize, Deserialize)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
#[serde(rename_all = "lowercase")]
pub enum Layout {
    Row,
    Col,
}

/// `[batch, m, k] x [batch, k, n]`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shape {
    pub suite: String,
    pub name: String,
    pub batch: usize,
    pub m: usize,
    pub n: usize,
    pub k: usize,
    pub a_layout: Layout,
    pub b_layout: Layout,
}

/// `MxNxK` or `BATCHxMxNxK`, with both operands in rows.
impl FromStr for Shape {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let (batch, m, n, k) = match text.split(['x', 'X']).map(str::trim).collect::<Vec<_>>()[..] {
            [m, n, k] => (1, size(m)?, size(n)?, size(k)?),
            [batch, m, n, k] => (size(batch)?, size(m)?, size(n)?, size(k)?),
            _ => bail!("a shape is MxNxK or BATCHxMxNxK"),
        };
        Ok(Self {
            suite: "custom".into(),
            name: text.into(),
            batch,
            m,
            n,
            k,
            a_layout: Layout::Row,
            b_layout: Layout::Row,
        })
    }
}

/// The options that choose shapes.
#[derive(Args, Clone)]
pub struct ShapeOptions {
    /// A CSV file of shapes [default: the built-in list]
    #[arg(long, value_name = "FILE", conflicts_with = "shape")]
    shapes: Option<PathBuf>,
    /// One shape, as MxNxK or BATCHxMxNxK. May be repeated.
    #[arg(long)]
    shape: Vec<Shape>,
    /// The layout of A in --shape: row or col.
    #[arg(long, default_value = "row", value_parser = named::<Layout>(), requires = "shape")]
    a_layout: Layout,
    /// The layout of B in --shape: row or col.
    #[arg(long, default_value = "row", value_parser = named::<Layout>(), requires = "shape")]
    b_layout: Layout,
    /// Only these suites, separated by commas.
    #[arg(long, value_delimiter = ',')]
    suite: Vec<String>,
}

impl ShapeOptions {
    pub fn list(&self) -> Result<Vec<Shape>> {
        let mut shapes = match &self.shapes {
            Some(path) => std::fs::read(path)
                .map_err(Into::into)
                .and_then(|csv| parse(&csv))
                .map_err(|error| anyhow::anyhow!("{}: {error}", path.display()))?,
            None if self.shape.is_empty() => parse(BUILT_IN.as_bytes())?,
            None => self
                .shape
                .iter()
                .map(|shape| Shape { a_layout: self.a_layout, b_layout: self.b_layout, ..shape.clone() })
                .collect(),
        };
        for suite in &self.suite {
            ensure!(
                shapes.iter().any(|shape| same_name(&shape.suite, suite)),
                "no shape is in the suite `{suite}`: use one of {}",
                suites(&shapes).join(", ")
            );
        }
        shapes.retain(|shape| {
            self.suite.is_empty() || self.suite.iter().any(|suite| same_name(&shape.suite, suite))
        });
        Ok(shapes)
    }
}

/// Whether two names of a suite are one, whatever their letter case.
pub fn same_name(first: &str, second: &str) -> bool {
    first.trim().to_lowercase() == second.trim().to_lowercase()
}

/// The suites of `shapes`, each once, in order.
pub fn suites<'a>(shapes: impl IntoIterator<Item = &'a Shape>) -> Vec<&'a str> {
    let mut suites: Vec<&str> = Vec::new();
    for shape in shapes {
        if !suites.iter().any(|suite| same_name(suite, &shape.suite)) {
            suites.push(&shape.suite);
        }
    }
    suites
}

pub fn parse(csv: &[u8]) -> Result<Vec<Shape>> {
    sheet::parse(csv, &COLUMNS, |row| {
        let text = |index| row.field(index, |text| Ok(text.to_owned()));
        let layout = |index| {
            row.field(index, |text| text.parse().map_err(|_| anyhow!("`{text}` is neither row nor col")))
        };
        Ok(Shape {
            suite: text(0)?,
            name: text(1)?,
            batch: row.field(2, size)?,
            m: row.field(3, size)?,
            n: row.field(4, size)?,
            k: row.field(5, size)?,
            a_layout: layout(6)?,
            b_layout: layout(7)?,
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::HashSet;

    const HEADER: &str = "suite,name,batch,m,n,k,a_layout,b_layout\n";

    #[test]
    fn reads_a_file_as_a_spreadsheet_saves_it() {
        let plain = parse(format!("{HEADER}s,\"a, b\",2,3,4,5,row,col\n").as_bytes()).unwrap();
        let saved = "\u{feff}K,N,M,Batch,B_Layout,A_LAYOUT,Name,Suite,note\r\n\r\n,,,,,,,,\r\n5.0,4.00E+00, 3 ,2E+00,COL,Row,\"a, b\",s,\r\n\r\n";
        assert_eq!(parse(saved.as_bytes()).unwrap(), plain);
        assert_eq!((plain[0].m, plain[0].k, plain[0].b_layout), (3, 5, Layout::Col));
        assert_eq!(parse(BUILT_IN.as_bytes()).unwrap().len(), 51);
    }

    #[test]
    fn any_delimiter_line_end_and_title_give_the_same_shapes() {
        let plain = parse(BUILT_IN.as_bytes()).unwrap();
        for delimiter in [",", ";", "\t"] {
            for (title, end) in [("", "\n"), ("", "\r"), ("My shapes, by name; 2nd try\n\n", "\r\n")] {
                let text = (title.to_owned() + &BUILT_IN.replace(',', delimiter)).replace('\n', end);
                assert_eq!(parse(text.as_bytes()).unwrap(), plain, "{delimiter:?} {end:?}");
            }
        }
        let commas_in_a_name = HEADER.replace(',', ";") + "s;a, b;1;2;3;4;row;row";
        assert_eq!(parse(commas_in_a_name.as_bytes()).unwrap()[0].name, "a, b");
    }

    #[test]
    fn the_cost_model_is_tested_on_other_shapes_than_it_is_fitted_to() {
        let [built_in, fit, test] =
            [BUILT_IN, include_str!("../fit-shapes.csv"), include_str!("../test-shapes.csv")].map(|csv| {
                let shapes = parse(csv.as_bytes()).unwrap();
                shapes.iter().map(|shape| [shape.batch, shape.m, shape.n, shape.k]).collect::<HashSet<_>>()
            });
        assert_eq!((fit.len(), test.len()), (280, 80));
        assert!(fit.is_disjoint(&test) && built_in.is_disjoint(&fit) && built_in.is_disjoint(&test));
        assert!(test.iter().all(|[_, _, n, k]| n % 8 == 0 && k % 8 == 0));
    }

    #[test]
    fn names_the_line_and_the_cause() {
        for (rows, expected) in [
            (
                &b"s,a,1,2,3,4,row,row\r\n\r\n\r\ns,b,1,2,x,4,row,row"[..],
                "line 5: in `n`: `x` is not a whole number",
            ),
            (b"s,a,1,2,3,4,row,row\r\rs,b,1,4.096,3,4,row,row", "line 4: in `m`: `4.096` is not"),
            (b"s,a,1,2,3,0,row,row", "line 2: in `k`: `0` is not above zero"),
            (b"s,a,1,2.000,3,4,row,row", "line 2: in `m`: `2.000` may have a thousands separator"),
            (b"s,a,1,-2,3,4,row,row", "line 2: in `m`: `-2` is not a whole number"),
            (b"s,a,1,2,3,4,row,diagonal", "line 2: in `b_layout`: `diagonal` is neither row nor col"),
            (b"s,a,1,2,3,4,row", "line 2: `b_layout` is missing"),
            (b"s,a,1,2,3,4,096,row,row", "line 2: it has more fields than the header"),
            (b"s,caf\xe9,1,2,3,4,row,row", "line 2: this is not UTF-8 text"),
            (b"", "the file has a header but no shapes"),
        ] {
            let error = parse(&[HEADER.as_bytes(), rows].concat()).unwrap_err().to_string();
            assert!(error.starts_with(expected), "{error}");
        }
        assert!(
            parse(b"suite;name;batch").unwrap_err().to_string().starts_with("line 1: there is no `m` column")
        );
    }
}
