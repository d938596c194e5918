use crate::settings::value::*;

keys! { "Changes to a live cluster":
    /// The keys that may change although that would break a live cluster. Empty it again afterwards.
    ALLOW_UNSAFE_CHANGES: List<Word>, ours();
}
