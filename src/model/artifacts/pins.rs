//! The versions and hashes of the tools that go with each Kubernetes release.

use crate::format::checksum::Checksum;

pub struct Pin {
    pub version: &'static str,
    amd64: &'static str,
    arm64: Option<&'static str>,
}

impl Pin {
    pub fn checksum(&self, arch: &str) -> Option<Checksum> {
        let text = if arch == "arm64" { self.arm64? } else { self.amd64 };
        Some(text.parse().expect("a valid hash"))
    }
}

pub struct Pins {
    pub cni: Pin,
    pub crictl: Pin,
    pub problem_detector: Pin,
    /// The mounter has one version. The kind of hash matters for matching `preload_info`.
    pub mounter: &'static str,
}

pub fn for_release(minor: u32) -> &'static Pins {
    match minor {
        ..=18 => &UNTIL_1_18,
        19..=34 => &UNTIL_1_34,
        _ => &LATEST,
    }
}

pub const CREDENTIAL_PROVIDER: Pin = Pin {
    version: "v0.0.2-gke.4",
    amd64: "156058e5b3994cba91c23831774033e0d505d6d8b80f43541ef6af91b320fd9dfaabe42ec8a8887b51d87104c2b57e1eb895649d681575ffc80dd9aee8e563db",
    arm64: Some(
        "1aa3b0bea10a9755231989ffc150cbfa770f1d96932db7535473f7bfeb1108bafdae80202ae738d59495982512e716ff7366d5f414d0e76dd50519f98611f9ab",
    ),
};

const MOUNTER: &str = "7956fd42523de6b3107ddc3ce0e75233d2fcb78436ff07a1389b6eaac91fb2b1b72a08f7a219eaf96ba1ca4da8d45271002e0d60e0644e796c665f99bb356516";

const UNTIL_1_18: Pins = Pins {
    cni: Pin { version: "v0.8.5", amd64: "677d218b62c0ef941c1d0b606d6570faa5277ffd", arm64: None },
    crictl: Pin { version: "v1.17.0", amd64: "5c18f4e52ab524d429063b78d086dd18b894aae7", arm64: None },
    problem_detector: Pin { version: "v0.8.0", amd64: "9406c975b1b035995a137029a004622b905b4e7f", arm64: None },
    mounter: "8003b798cf33c7f91320cd6ee5cec4fa22244571",
};

const UNTIL_1_34: Pins = Pins {
    cni: Pin {
        version: "v1.7.1",
        amd64: "22c1da53be05ecb8a1672c0a91b38f87d5218babeff0cd0f86e50fc127bf27970d977e748c7c8de765482ed353294b20a75392fb21885d6cae3da724b15c84d3",
        arm64: None,
    },
    crictl: Pin {
        version: "v1.33.0",
        amd64: "9efd084f249bd59d9196e41c6c3c272b07ecac7dadad1b811f07d65ef46047c2886a4c345e84c9bc3252c8ab3bfd5c1429a30c0b61b97b8a7e5b8afb5efb20ec",
        arm64: Some(
            "8e712080441d9ca3aa99070e55fc768d2050b6f343297286ecc1046281aa9c15191cf2ce5946728048871736fb6ae928f58c10fb1282689264d733fa0029f332",
        ),
    },
    problem_detector: Pin {
        version: "v0.8.21",
        amd64: "2805ee1da97e06a4b209c198f21763e8687c499687f1b712e4e8e767a75aee4385c9d7fc54f0b190610ea693293a09eded6661ecf15af7af3e787475540fae71",
        arm64: Some(
            "e2291bbb06d4e831267c2b2a316a668bdff36a502e89826a355cd7f3beeba804e62a2b59a8ec666f4e83042032a379aba9592bcbddf0d57c5a81b3bc1913517c",
        ),
    },
    mounter: MOUNTER,
};

const LATEST: Pins = Pins {
    cni: Pin {
        version: "v1.8.0",
        amd64: "a2696f937b3433eee4a0de44a0994190166b108f2b29adf9f7005fa4fbfff56e78cbe8a2fe2607d99d4bcc0d4a8183e0c27fa748c2f8fb08ae40b62f198fd45b",
        arm64: None,
    },
    crictl: Pin {
        version: "v1.34.0",
        amd64: "6b5669fe6c0dbcb8d0e0910529a4559e22154ef7f524fa15f3e13dfced6bea2c90a531d99786ac8b24fb4cc9ead1ef294387b52a230ba6fdf83278ab9dbd6133",
        arm64: Some(
            "b2daa7f6b559cd32da6d3bcb82b356561c0bc2ffcf7dc5084547fbae6cb8570a96cf01c9bfaa6d868cf92d1c1fbbced2a32bf7e0328f62c420c180a86314278d",
        ),
    },
    problem_detector: Pin {
        version: "v1.34.0",
        amd64: "3c55ff6ffadd77dbc3df3774d13164587103ca87c8b6914f5c71c87d8f498b78621e0c96538bb3c69f8f1b4194a6da553aa56b1b52001a7d9a67776ac24e80bd",
        arm64: Some(
            "ca1d34e64b80f6b2bdf86cfde95154122d6e14c707a748ea6fc414a55f391b1bb572a96b6b2c285996af0232917fa87e14e037125aa03a62247383af3e48c095",
        ),
    },
    mounter: MOUNTER,
};
