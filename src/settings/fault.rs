//! What is wrong with the settings.

use std::fmt;

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// The machine cannot work with it.
    Error,
    Warning,
}

/// One fault, with its place, cause and remedy. It never quotes a secret.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Fault {
    pub severity: Severity,
    pub attribute: String,
    pub line: Option<u64>,
    pub key: Option<String>,
    pub cause: String,
    pub remedy: String,
}

impl Fault {
    /// An error in a whole attribute.
    pub fn in_attribute(attribute: &str, cause: impl Into<String>, remedy: impl Into<String>) -> Self {
        let (cause, remedy) = (cause.into(), remedy.into());
        Self { severity: Severity::Error, attribute: attribute.to_owned(), line: None, key: None, cause, remedy }
    }

    pub fn warning(self) -> Self {
        Self { severity: Severity::Warning, ..self }
    }

    pub fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.attribute)?;
        if let Some(line) = self.line {
            write!(f, ":{line}")?;
        }
        if let Some(key) = &self.key {
            write!(f, " {key}")?;
        }
        let gap = match (self.remedy.is_empty(), self.cause.contains('\n')) {
            (true, _) => "",
            // The cause ends in another program's words, and the remedy is not part of them.
            (false, true) => "\n  ",
            (false, false) => "; ",
        };
        write!(f, ": {}{gap}{}", self.cause, self.remedy)
    }
}

/// Settings that cannot be applied. Anywhere in an error chain, it makes the exit status 78.
#[derive(Clone, Debug, thiserror::Error)]
pub struct Refused(pub Vec<Fault>);

impl From<Fault> for Refused {
    fn from(fault: Fault) -> Self {
        Self(vec![fault])
    }
}

impl From<Fault> for anyhow::Error {
    fn from(fault: Fault) -> Self {
        Refused::from(fault).into()
    }
}

impl fmt::Display for Refused {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("the settings were refused:")?;
        self.0.iter().filter(|fault| fault.is_error()).try_for_each(|fault| write!(f, "\n  {fault}"))
    }
}
