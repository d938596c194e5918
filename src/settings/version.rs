//! Kubernetes release numbers.

use std::fmt;

use super::value::{Invalid, Value, Word};

/// A release of Kubernetes 1.x, such as `v1.34.3` or `v1.34.0-gke.1`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Version {
    pub minor: u32,
    pub patch: u32,
    text: String,
}

impl Value for Version {
    const KIND: &'static str = "version";

    fn parse(text: &str) -> Result<Self, Invalid> {
        let word = Word::parse(text)?;
        let bare = word.trim_start_matches('v');
        let numbers: Vec<_> = bare.split(['-', '+', '_']).take(1).flat_map(|n| n.split('.')).map(str::parse).collect();
        match numbers[..] {
            [Ok(1), Ok(minor)] => Ok(Self { minor, patch: 0, text: format!("v1.{minor}.0") }),
            [Ok(1), Ok(minor), Ok(patch)] => Ok(Self { minor, patch, text: format!("v{bare}") }),
            _ => Err(Invalid::new("is not a Kubernetes version", "write one such as v1.34.3")),
        }
    }
}

impl Version {
    /// As an image's tag spells it.
    pub fn as_tag(&self) -> String {
        self.text.replace('+', "_")
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.text)
    }
}
