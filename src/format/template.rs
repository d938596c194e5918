//! Fills the `{{ markers }}` of a release's templates.
//!
//! A marker is `name`, `pillar['name']` or `pillar.get('name', 'default')`. In a manifest, text goes in after
//! parsing, so no value can add a field, and it is quoted for the place where it lands.

use std::collections::HashMap;
use std::fmt::Display;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use super::yaml;

#[derive(Clone)]
enum Marker {
    Syntax(String),
    Text(String),
    Words(Vec<String>),
    Script(String),
}

/// Values by marker name. A later value for a name replaces an earlier one.
#[derive(Clone, Default)]
pub struct Markers(HashMap<String, Marker>);

impl Markers {
    fn with(mut self, name: &str, marker: Marker) -> Self {
        self.0.insert(name.to_owned(), marker);
        self
    }

    /// Any text. It ends up in a string; in a `sh -c` script it is one word, or part of one.
    pub fn text(self, name: &str, text: impl Display) -> Self {
        self.with(name, Marker::Text(text.to_string()))
    }

    /// Without a value, the template's own default serves.
    pub fn text_if_some(self, name: &str, text: Option<impl Display>) -> Self {
        text.into_iter().fold(self, |markers, text| markers.text(name, text))
    }

    /// Arguments: each becomes an item of the list, or a word of the script, that the marker stands in.
    pub fn words(self, name: &str, words: impl IntoIterator<Item = impl Display>) -> Self {
        self.with(name, Marker::Words(words.into_iter().map(|word| word.to_string()).collect()))
    }

    /// Text that is quoted for a shell already.
    pub fn script(self, name: &str, script: impl Display) -> Self {
        self.with(name, Marker::Script(script.to_string()))
    }

    /// A piece of the document itself, such as a number or a field. Never a user's text.
    pub fn syntax(self, name: &str, syntax: impl Display) -> Self {
        self.with(name, Marker::Syntax(syntax.to_string()))
    }

    /// An item at the head of a JSON list, with its comma, or nothing.
    pub fn item(self, name: &str, item: Option<Value>) -> Self {
        self.syntax(name, item.map(|item| format!("{item},")).unwrap_or_default())
    }

    /// A field at the head of a JSON object, with its comma, or nothing.
    pub fn field(self, name: &str, field: &str, value: Option<Value>) -> Self {
        self.syntax(name, value.map(|value| format!("\"{field}\": {value},")).unwrap_or_default())
    }

    pub fn blank<'a>(self, names: impl IntoIterator<Item = &'a str>) -> Self {
        names.into_iter().fold(self, |markers, name| markers.syntax(name, ""))
    }

    pub fn extend(mut self, later: Self) -> Self {
        self.0.extend(later.0);
        self
    }
}

/// The name and the default of the marker whose inside is `inner`.
fn marker_name(inner: &str) -> (&str, Option<&str>) {
    let mut quoted = inner.split('\'').skip(1).step_by(2);
    match inner.trim() {
        name if !name.starts_with("pillar") => (name, None),
        whole => (quoted.next().unwrap_or(whole), quoted.next()),
    }
}

/// One pass over the markers; `write` appends each value. Returns the text and the names that had no value.
fn substitute<'m>(
    template: &str,
    markers: &'m Markers,
    mut write: impl FnMut(&mut String, &'m Marker),
) -> (String, Vec<String>) {
    let (mut filled, mut unresolved) = (String::with_capacity(template.len()), Vec::new());
    let mut rest = template;
    while let Some((before, after)) = rest.split_once("{{") {
        filled.push_str(before);
        let end = after.find(['{', '}', '\n']).filter(|&end| after[end..].starts_with("}}"));
        let Some(end) = end else {
            filled.push('{');
            rest = &rest[before.len() + 1..];
            continue;
        };
        let (name, default) = marker_name(&after[..end]);
        match (markers.0.get(name), default) {
            (Some(marker), _) => write(&mut filled, marker),
            (None, Some(default)) => filled.push_str(default),
            (None, None) => {
                filled.push_str(&rest[before.len()..][..end + 4]);
                unresolved.push(name.to_owned());
            }
        }
        rest = &after[end + 2..];
    }
    (filled + rest, unresolved)
}

/// Pastes values as they are, so they must be safe in the file's format. Markers without a value stay, and are listed.
pub fn fill(template: &str, markers: &Markers) -> (String, Vec<String>) {
    substitute(template, markers, |filled, marker| match marker {
        Marker::Syntax(text) | Marker::Text(text) | Marker::Script(text) => filled.push_str(text),
        Marker::Words(words) => filled.push_str(&words.join(" ")),
    })
}

/// Fills and parses a Kubernetes manifest. A marker without a value is an error.
pub fn render(template: &str, markers: &Markers) -> Result<Vec<Value>> {
    let (mut stand_ins, mut quotes) = (StandIns::new(), Quotes::default());
    let is_json = template.trim_start().starts_with('{');
    let (filled, unresolved) = substitute(template, markers, |filled, marker| match marker {
        Marker::Syntax(syntax) => filled.push_str(syntax),
        Marker::Text(text) if text.is_empty() && !is_json => {}
        marker => {
            let stand_in = stand_ins.add(marker);
            match (filled.ends_with('"'), quotes.are_open(filled)) {
                // `["program"{{ args }}]` leaves the comma to the marker.
                (true, false) => filled.push_str(&format!(", \"{stand_in}\"")),
                (false, false) if is_json => filled.push_str(&format!("\"{stand_in}\"")),
                _ => filled.push_str(&stand_in),
            }
        }
    });
    if !unresolved.is_empty() {
        bail!("no value for the markers {}", unresolved.join(", "));
    }
    let mut documents = yaml::read_documents(&filled).context("once its markers are filled")?;
    documents.iter_mut().try_for_each(|document| stand_ins.replace(document, Place::Plain))?;
    Ok(documents)
}

/// Follows the double quotes of a text as it grows, reading each byte once.
#[derive(Default)]
struct Quotes {
    read: usize,
    is_open: bool,
    after_backslash: bool,
}

impl Quotes {
    /// Whether `text` ends inside a string that began on its last line.
    fn are_open(&mut self, text: &str) -> bool {
        for byte in text[self.read..].bytes() {
            self.is_open = byte != b'\n' && self.is_open != (byte == b'"' && !self.after_backslash);
            self.after_backslash = byte == b'\\' && !self.after_backslash;
        }
        self.read = text.len();
        self.is_open
    }
}

/// The kubelet expands `$(NAME)` and `$$` in a container's command, arguments and environment.
pub fn escape_for_kubelet(text: &str) -> String {
    text.replace('$', "$$")
}

/// One shell word. Flags need no quotes, and read better without.
pub fn shell_word(word: &str) -> Result<String> {
    if !word.is_empty() && word.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'z' | b'A'..=b'Z' | b'-' | b'_' | b'=' | b'.' | b',' | b':' | b'/' | b'@' | b'+' | b'%')) {
        return Ok(word.to_owned());
    }
    Ok(shlex::try_quote(word)?.into_owned())
}

pub fn shell_words(words: &[String]) -> Result<String> {
    Ok(words.iter().map(|word| shell_word(word)).collect::<Result<Vec<_>>>()?.join(" "))
}

#[derive(Clone, Copy, PartialEq)]
enum Place {
    Plain,
    Expanded,
    Script,
}

/// Harmless words that hold the places of values while the document is parsed.
struct StandIns<'m> {
    fence: String,
    values: Vec<&'m Marker>,
}

impl<'m> StandIns<'m> {
    /// No template can hold a fence that it cannot foresee, and none is left in the result.
    fn new() -> Self {
        Self { fence: format!("Zmarker{:016x}z", rand::random::<u64>()), values: Vec::new() }
    }

    fn add(&mut self, marker: &'m Marker) -> String {
        self.values.push(marker);
        format!("{0}{1}{0}", self.fence, self.values.len() - 1)
    }

    fn value(&self, number: &str) -> Option<&'m Marker> {
        self.values.get(number.parse::<usize>().ok()?).copied()
    }

    fn replace(&self, node: &mut Value, place: Place) -> Result<()> {
        match node {
            Value::String(text) if text.contains(&self.fence) => *text = self.replace_in(text, place)?,
            Value::Array(items) => self.replace_in_list(items, place)?,
            Value::Object(fields) => {
                for (name, field) in fields {
                    ensure!(!name.contains(&self.fence), "a marker stands in the name of a field");
                    let expanded =
                        matches!(name.as_str(), "command" | "args") || name == "value" && place != Place::Plain;
                    self.replace(field, if expanded || name == "env" { Place::Expanded } else { Place::Plain })?;
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn replace_in_list(&self, items: &mut Vec<Value>, place: Place) -> Result<()> {
        let runs_shell = items.first().and_then(Value::as_str).is_some_and(|program| program.ends_with("sh"));
        let runs_script = runs_shell && items.get(1).is_some_and(|option| option == "-c");
        for (index, mut item) in std::mem::take(items).into_iter().enumerate() {
            let place = if runs_script && index == 2 { Place::Script } else { place };
            let whole = item.as_str().and_then(|text| text.strip_prefix(&self.fence)?.strip_suffix(&self.fence));
            match whole.and_then(|number| self.value(number)) {
                Some(Marker::Words(words)) if place != Place::Script => {
                    items.extend(words.iter().map(|word| Value::from(escape_for_kubelet(word))));
                }
                _ => {
                    self.replace(&mut item, place)?;
                    items.push(item);
                }
            }
        }
        Ok(())
    }

    fn replace_in(&self, text: &str, place: Place) -> Result<String> {
        let mut replaced = String::new();
        for (index, part) in text.split(&self.fence).enumerate() {
            let value = match self.value(part).filter(|_| index % 2 == 1) {
                None => {
                    replaced.push_str(part);
                    continue;
                }
                Some(Marker::Words(words)) => shell_words(words)?,
                Some(Marker::Text(text)) if place == Place::Script && !text.is_empty() => shell_word(text)?,
                Some(Marker::Text(text) | Marker::Script(text) | Marker::Syntax(text)) => text.clone(),
            };
            replaced.push_str(&if place == Place::Plain { value } else { escape_for_kubelet(&value) });
        }
        Ok(replaced)
    }
}
