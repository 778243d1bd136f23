//! Lists of shapes, in CSV.

use anyhow::{Context, Result, anyhow, bail, ensure};
use csv::StringRecord;
use serde::{Deserialize, Serialize};
use std::str::FromStr;
use strum::{EnumString, VariantNames};

/// The shapes that Kerf's own figures are measured on.
pub const BUILT_IN: &str = include_str!("../shapes.csv");

const COLUMNS: [&str; 8] = ["suite", "name", "batch", "m", "n", "k", "a_layout", "b_layout"];
const DELIMITERS: [u8; 3] = *b",;\t";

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

fn size(text: &str) -> Result<usize> {
    text.parse()
        .ok()
        .filter(|&size| size > 0)
        .with_context(|| format!("`{text}` is not a positive whole number"))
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

/// The rows that are not blank.
fn records(text: &str, delimiter: u8) -> Result<Vec<StringRecord>> {
    let mut reader = csv::ReaderBuilder::new();
    reader.has_headers(false).flexible(true).trim(csv::Trim::All).delimiter(delimiter);
    let mut records = reader.from_reader(text.as_bytes()).into_records().collect::<Result<Vec<_>, _>>()?;
    records.retain(|record| !record.iter().all(str::is_empty));
    Ok(records)
}

/// The rows from the header on. The header is the row, under any delimiter, that names the most columns.
fn table(text: &str) -> Result<Vec<StringRecord>> {
    let mut best = (None, Vec::new());
    for delimiter in DELIMITERS {
        let records = records(text, delimiter)?;
        for (index, record) in records.iter().enumerate() {
            let is_named = |name: &&&str| record.iter().any(|title| title.eq_ignore_ascii_case(name));
            let named = Some(COLUMNS.iter().filter(is_named).count());
            if named > best.0 {
                best = (named, records[index..].to_vec());
            }
        }
    }
    Ok(best.1)
}

/// The number of the line that follows `before`, with lines that end in LF, CRLF or CR.
fn line_after(before: &[u8]) -> usize {
    let count = |end: &[u8]| before.windows(end.len()).filter(|window| *window == end).count();
    1 + count(b"\n") + count(b"\r") - count(b"\r\n")
}

/// Columns may come in any order and letter case. Blank rows, other columns and a title are ignored.
pub fn parse(csv: &[u8]) -> Result<Vec<Shape>> {
    let text = str::from_utf8(csv).map_err(|error| {
        let line = line_after(&csv[..error.valid_up_to()]);
        anyhow!("line {line}: this is not UTF-8 text; save the file as \"CSV UTF-8\"")
    })?;
    // The reader reports where the last record ended, which is before any blank lines.
    let line = |position: Option<&csv::Position>| {
        let start = position.map_or(0, |position| position.byte() as usize);
        let blank = csv[start..].iter().take_while(|byte| b"\r\n".contains(byte)).count();
        line_after(&csv[..start + blank])
    };

    let table = table(text)?;
    let (header, records) = table.split_first().context("the file is empty")?;
    let column = |name: &str| match header
        .iter()
        .enumerate()
        .filter(|(_, title)| title.eq_ignore_ascii_case(name))
        .collect::<Vec<_>>()[..]
    {
        [(index, _)] => Ok(index),
        [] => bail!(
            "line {}: there is no `{name}` column; the header must be {}",
            line(header.position()),
            COLUMNS.join(",")
        ),
        _ => bail!("line {}: there are two `{name}` columns", line(header.position())),
    };
    let columns = COLUMNS.iter().map(|name| column(name)).collect::<Result<Vec<_>>>()?;

    let shape = |record: &StringRecord| {
        ensure!(record.iter().skip(header.len()).all(str::is_empty), "it has more fields than the header");
        let field = |index: usize| {
            record
                .get(columns[index])
                .filter(|text| !text.is_empty())
                .with_context(|| format!("`{}` is missing", COLUMNS[index]))
        };
        let number = |index: usize| size(field(index)?).with_context(|| format!("in `{}`", COLUMNS[index]));
        let layout = |index: usize| {
            field(index).and_then(|text| {
                text.parse().map_err(|_| anyhow!("in `{}`: `{text}` is neither row nor col", COLUMNS[index]))
            })
        };
        let (suite, name) = (field(0)?.to_owned(), field(1)?.to_owned());
        Ok(Shape {
            suite,
            name,
            batch: number(2)?,
            m: number(3)?,
            n: number(4)?,
            k: number(5)?,
            a_layout: layout(6)?,
            b_layout: layout(7)?,
        })
    };
    let located = |record: &StringRecord| {
        shape(record).map_err(|error| anyhow!("line {}: {error:#}", line(record.position())))
    };
    let shapes = records.iter().map(located).collect::<Result<Vec<_>>>()?;
    ensure!(!shapes.is_empty(), "the file has a header but no shapes");
    Ok(shapes)
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::HashSet;

    const HEADER: &str = "suite,name,batch,m,n,k,a_layout,b_layout\n";

    #[test]
    fn reads_a_file_as_a_spreadsheet_saves_it() {
        let plain = parse(format!("{HEADER}s,\"a, b\",2,3,4,5,row,col\n").as_bytes()).unwrap();
        let saved = "\u{feff}K,N,M,Batch,B_Layout,A_LAYOUT,Name,Suite,note\r\n\r\n,,,,,,,,\r\n5,4, 3 ,2,COL,Row,\"a, b\",s,\r\n\r\n";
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
        assert_eq!((fit.len(), test.len()), (200, 80));
        assert!(fit.is_disjoint(&test) && built_in.is_disjoint(&fit) && built_in.is_disjoint(&test));
        assert!(test.iter().all(|[_, _, n, k]| n % 8 == 0 && k % 8 == 0));
    }

    #[test]
    fn names_the_line_and_the_cause() {
        for (rows, expected) in [
            (
                &b"s,a,1,2,3,4,row,row\r\n\r\n\r\ns,b,1,2,x,4,row,row"[..],
                "line 5: in `n`: `x` is not a positive whole number",
            ),
            (b"s,a,1,2,3,4,row,row\r\rs,b,1,4.096,3,4,row,row", "line 4: in `m`: `4.096` is not"),
            (b"s,a,1,2,3,0,row,row", "line 2: in `k`: `0` is not a positive whole number"),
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
