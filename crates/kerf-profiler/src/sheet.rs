//! Reading a list in CSV, as people save one.

use anyhow::{Context, Result, anyhow, bail, ensure};
use csv::StringRecord;

const DELIMITERS: [u8; 3] = *b",;\t";

pub struct Row<'a> {
    record: &'a StringRecord,
    names: &'a [&'a str],
    columns: &'a [usize],
}

impl Row<'_> {
    /// What `read` makes of the field under the name with this `index`.
    pub fn field<T>(&self, index: usize, read: impl Fn(&str) -> Result<T>) -> Result<T> {
        let (text, name) = (self.record.get(self.columns[index]), self.names[index]);
        let text = text.filter(|text| !text.is_empty()).with_context(|| format!("`{name}` is missing"))?;
        read(text).with_context(|| format!("in `{name}`"))
    }
}

/// A whole number as a spreadsheet may write it: `4096`, `4096.0` or `4.096E+03`.
pub fn whole(text: &str) -> Result<usize> {
    // `1.000` is a thousand where a point separates thousands.
    let is_ambiguous = text.split_once('.').is_some_and(|(high, low)| high.len() <= 3 && low == "000");
    ensure!(!is_ambiguous, "`{text}` may have a thousands separator: write the number without one");
    let is_whole = |number: &f64| number.fract() == 0.0 && (0.0..2f64.powi(53)).contains(number);
    let number =
        text.parse().ok().filter(is_whole).with_context(|| format!("`{text}` is not a whole number"))?;
    Ok(number as usize)
}

pub fn size(text: &str) -> Result<usize> {
    Some(whole(text)?).filter(|&size| size > 0).with_context(|| format!("`{text}` is not above zero"))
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
fn table(text: &str, columns: &[&str]) -> Result<Vec<StringRecord>> {
    let mut best = (None, Vec::new());
    for delimiter in DELIMITERS {
        let records = records(text, delimiter)?;
        for (index, record) in records.iter().enumerate() {
            let is_named = |name: &&&str| record.iter().any(|title| title.eq_ignore_ascii_case(name));
            let named = Some(columns.iter().filter(is_named).count());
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

/// What `read` makes of each row. Columns may come in any order and letter case. Blank rows, other columns and a title are ignored.
pub fn parse<T>(csv: &[u8], names: &[&str], read: impl Fn(&Row) -> Result<T>) -> Result<Vec<T>> {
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

    let table = table(text, names)?;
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
            names.join(",")
        ),
        _ => bail!("line {}: there are two `{name}` columns", line(header.position())),
    };
    let columns = names.iter().map(|name| column(name)).collect::<Result<Vec<_>>>()?;

    let row = |record: &StringRecord| {
        ensure!(record.iter().skip(header.len()).all(str::is_empty), "it has more fields than the header");
        read(&Row { record, names, columns: &columns })
    };
    let located = |record: &StringRecord| {
        row(record).map_err(|error| anyhow!("line {}: {error:#}", line(record.position())))
    };
    let rows = records.iter().map(located).collect::<Result<Vec<_>>>()?;
    ensure!(!rows.is_empty(), "the file has a header but no shapes");
    Ok(rows)
}
