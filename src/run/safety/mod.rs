//! Makes a bad edit harmless: refuses unsafe changes, checks health, rolls back, and has masters take turns.

mod drain;
mod handover;
mod health;
mod history;
mod trial;
mod turn;
mod unstick;

pub use handover::Handover;
pub use health::{Component, Failed, Monitor};
pub use history::History;
pub use trial::{Carried, Trial};
pub use turn::Turn;
