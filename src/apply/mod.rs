//! Carries out plans on this machine.
