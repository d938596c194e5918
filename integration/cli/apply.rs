//! A first run, and the runs after it.

use crate::support::Scratch;

#[test]
fn a_second_run_touches_nothing() {
    for machine in [Scratch::master(), Scratch::node()] {
        machine.apply().says("converged").never_says("nothing to change");
        let before = machine.tree();
        machine.apply().says("nothing to change");
        machine.tree().assert_untouched_since(&before);
    }
}
