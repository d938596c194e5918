use std::fmt;
use std::net::Ipv4Addr;

use crate::settings::value::*;

/// The name of a Node object.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum NodeName {
    /// In lower case, as a kubelet reports it.
    Host(String),
    Address(Ipv4Addr),
}

impl Value for NodeName {
    const KIND: &'static str = "host name or IPv4 address";

    fn parse(text: &str) -> Result<Self, Invalid> {
        let name = text.trim().to_lowercase();
        let is_label = |label: &str| {
            let allowed = label.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
            allowed && !label.is_empty() && !label.starts_with('-') && !label.ends_with('-')
        };
        match name.parse() {
            Ok(address) => Ok(Self::Address(address)),
            // The name is also the value of a label, which holds 63 characters.
            Err(_) if name.len() <= 63 && name.split('.').all(is_label) => Ok(Self::Host(name)),
            Err(_) => Err(Invalid::new(
                "holds something that cannot name a node",
                "list IPv4 addresses, or host names of up to 63 letters, digits, - and ., with commas between",
            )),
        }
    }
}

impl fmt::Display for NodeName {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Host(name) => name.fmt(f),
            Self::Address(address) => address.fmt(f),
        }
    }
}

keys! { "Objects in the API server":
    /// Machines to register as nodes, because their kubelets do not. Names must start with `NODE_INSTANCE_PREFIX`.
    /// One that leaves the list is removed, unless it is Ready.
    STATIC_NODES: List<NodeName>, ours();
    /// The CPU that fluentd asks for, in place of its scaler's default.
    FLUENTD_GCP_CPU_REQUEST: Option<Word>;
    /// The memory that it asks for.
    FLUENTD_GCP_MEMORY_REQUEST: Option<Word>;
    /// The most memory that it may use.
    FLUENTD_GCP_MEMORY_LIMIT: Option<Word>;
}
