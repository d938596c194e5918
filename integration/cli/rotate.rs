use crate::support::{KNOWN_TOKENS, Scratch};

#[test]
fn only_the_named_token_changes_and_its_holder_has_it() {
    let master = Scratch::master();
    master.apply();
    let before = master.rows(KNOWN_TOKENS);
    master.run(&["rotate", "kube-scheduler"]).succeeds();
    let after = master.rows(KNOWN_TOKENS);
    let [changed] = &after.iter().filter(|row| !before.contains(row)).collect::<Vec<_>>()[..] else {
        panic!("{after:?}")
    };
    assert_eq!((changed.user.as_str(), after.len()), ("system:kube-scheduler", before.len()));
    assert!(master.read("/etc/srv/kubernetes/kube-scheduler/kubeconfig").contains(&changed.secret));
    master.run(&["plan", "--exit-code"]).succeeds();
}

#[test]
fn without_a_name_every_generated_token_changes_and_no_other() {
    let master = Scratch::master();
    master.apply();
    let before = master.rows(KNOWN_TOKENS);
    master.run(&["rotate"]).succeeds();
    for row in master.rows(KNOWN_TOKENS) {
        assert_eq!(before.contains(&row), master.attribute("kube-env").contains(&row.secret), "{}", row.user);
    }
}

#[test]
fn a_token_that_is_not_generated_is_explained() {
    let master = Scratch::master();
    master.apply();
    let before = master.tree();
    master.run(&["rotate", "admin"]).exits(1).says("KUBE_BEARER_TOKEN");
    master.run(&["rotate", "nobody"]).exits(1).says("system:kube-scheduler");
    master.tree().assert_untouched_since(&before);
    master.run(&["status"]).succeeds();
}

#[test]
fn with_refused_settings_no_new_token_is_left_behind() {
    let master = Scratch::master();
    master.apply();
    let before = master.rows(KNOWN_TOKENS);
    master.set("NUM_NODES", "many").run(&["rotate"]).is_refused().never_says("restart pod");
    assert_eq!(master.rows(KNOWN_TOKENS), before);
}
