//! The API server's password and token files: `secret,user,uid[,"group,group"]`.

use std::borrow::Cow;

use anyhow::{Result, bail};

/// Ten times the largest file that is tested.
const MAX_ROWS: usize = 1_000_000;

/// No `Debug`: it holds a secret.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Row<'a> {
    /// All fields, joined by NUL, which no sound field holds.
    fields: Cow<'a, str>,
}

impl Row<'_> {
    pub fn new(secret: &str, user: &str, uid: &str, groups: Option<&str>) -> Self {
        Self { fields: [secret, user, uid].into_iter().chain(groups).collect::<Vec<_>>().join("\0").into() }
    }

    pub fn with_secret(&self, secret: &str) -> Self {
        Self { fields: format!("{secret}{}", &self.fields[self.expose_secret().len()..]).into() }
    }

    fn field(&self, index: usize) -> &str {
        self.fields.split('\0').nth(index).unwrap_or_default()
    }

    pub fn expose_secret(&self) -> &str {
        self.field(0)
    }

    pub fn user(&self) -> &str {
        self.field(1)
    }

    pub fn uid(&self) -> &str {
        self.field(2)
    }
}

/// A line for each row, all in one allocation, so that a huge file takes no more memory than its size.
#[derive(Default, PartialEq, Eq)]
pub struct Rows(String);

impl Rows {
    pub fn iter(&self) -> impl Iterator<Item = Row<'_>> {
        self.0.lines().map(|line| Row { fields: line.into() })
    }
}

/// A line that would stop the API server or let someone in by accident.
#[derive(Debug, PartialEq, Eq)]
pub struct Unsound {
    pub line: usize,
    pub cause: &'static str,
}

#[derive(Default)]
pub struct Table {
    pub rows: Rows,
    pub unsound: Vec<Unsound>,
}

/// Reads line by line, so that damage in one row cannot swallow the next.
pub fn read(bytes: &[u8]) -> Result<Table> {
    // Malformed bytes become U+FFFD, which marks their line as damaged below.
    let (text, ..) = encoding_rs::UTF_8.decode(bytes);
    let mut table = Table { rows: Rows(String::with_capacity(text.len() + 1)), unsound: Vec::new() };
    let mut splitter = csv_core::Reader::new();
    for (index, line) in text.lines().enumerate() {
        if index >= MAX_ROWS {
            bail!("it has more than the limit of {MAX_ROWS} lines");
        }
        let mut report = |cause| table.unsound.push(Unsound { line: index + 1, cause });
        // A crash can leave a run of NUL bytes with a whole row appended to it.
        let after_nuls = line.trim_start_matches('\0');
        if after_nuls.len() < line.len() {
            report("NUL bytes");
        }
        if !after_nuls.trim().is_empty() {
            row(after_nuls, &mut splitter).map_or_else(report, |row| table.rows.0.extend([&*row.fields, "\n"]));
        }
    }
    Ok(table)
}

fn row(line: &str, splitter: &mut csv_core::Reader) -> Result<Row<'static>, &'static str> {
    if line.contains(|c: char| c == char::REPLACEMENT_CHARACTER || c.is_control() && c != '\t') {
        return Err("bytes that are not text");
    }
    if line.trim_start().starts_with('#') {
        return Err("a leading #, which does not make a comment here");
    }
    let row = Row { fields: fields(line, splitter).ok_or("a stray or open quote")?.into() };
    if row.fields.split('\0').nth(2).is_none() {
        Err("fewer than three columns")
    } else if row.expose_secret().trim().is_empty() {
        Err("an empty secret")
    } else if row.user().trim().is_empty() {
        Err("an empty user name")
    } else {
        Ok(row)
    }
}

/// Joined by NUL. `None` where Go's reader, which is stricter about quotes than this library, would fail.
fn fields(line: &str, splitter: &mut csv_core::Reader) -> Option<String> {
    let (mut fields, mut rest, mut buffer) = (String::with_capacity(line.len()), line, vec![0; line.len() + 1]);
    splitter.reset();
    while !rest.is_empty() {
        let (result, read, written) = splitter.read_field(rest.as_bytes(), &mut buffer);
        let ends_at_comma = matches!(result, csv_core::ReadFieldResult::Field { .. });
        let (raw, field) = (&rest[..read - usize::from(ends_at_comma)], str::from_utf8(&buffer[..written]).ok()?);
        if raw.contains('"') && raw != format!("\"{}\"", field.replace('"', "\"\"")) {
            return None;
        }
        fields.push_str(field);
        fields.extend(ends_at_comma.then_some('\0'));
        rest = &rest[read..];
    }
    Some(fields)
}

pub fn write<'a>(rows: impl IntoIterator<Item = Row<'a>>) -> Result<Vec<u8>> {
    // Naming the comment character gets a secret that starts with it quoted, so that it is read back as sound.
    let mut writer = csv::WriterBuilder::new().flexible(true).comment(Some(b'#')).from_writer(Vec::new());
    for row in rows {
        writer.write_record(row.fields.split('\0'))?;
    }
    Ok(writer.into_inner()?)
}
