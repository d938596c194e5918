use std::time::Duration;

use super::fake::{Behaviour, Fake};

const UNIT: &str = "kubelet.service";
const PATIENT: Duration = Duration::from_secs(60);
const HASTY: Duration = Duration::from_millis(600);

fn manager(behaviour: Behaviour) -> Fake {
    let fake = Fake::default();
    fake.world().unit(UNIT).behaviour = behaviour;
    fake
}

#[tokio::test]
async fn a_restart_comes_through_once_whatever_the_manager_does_meanwhile() {
    use Behaviour::*;
    for behaviour in [Instant, Takes(Duration::from_millis(300)), DropsConnection, ReExecutes, Floods] {
        let fake = manager(behaviour);
        let systemd = fake.client(PATIENT);
        let invocation = systemd.restart(UNIT).await.unwrap();
        assert_eq!(systemd.running(UNIT).await.unwrap(), invocation);
        assert_eq!(fake.world().take_log(), ["restart kubelet.service"]);
    }
}

#[tokio::test]
async fn a_failure_names_the_unit_and_the_cause() {
    for (behaviour, timeout, cause) in [
        (Behaviour::FailsAfter(Duration::from_secs(2)), PATIENT, "its job ended as `failed`"),
        (Behaviour::CrashLoops, PATIENT, "it is not running, but activating (auto-restart)"),
        (Behaviour::Masked, PATIENT, "it is masked; run `systemctl unmask kubelet.service`"),
        (Behaviour::Hangs, HASTY, "its job did not end within 600ms"),
    ] {
        let error = format!("{:#}", manager(behaviour).client(timeout).start(UNIT).await.unwrap_err());
        assert!(error.starts_with(&format!("start kubelet.service: {cause}")), "{error}");
    }
}

#[tokio::test]
async fn a_manager_that_never_answers_is_given_up_on() {
    let fake = Fake::default();
    fake.world().is_deaf = true;
    let error = fake.client(HASTY).status(UNIT).await.unwrap_err();
    assert!(format!("{error:#}").contains("systemd did not answer within 600ms"), "{error:#}");
}

#[tokio::test]
async fn the_start_limit_never_stops_a_restart() {
    let fake = Fake::default();
    fake.world().unit(UNIT).hit_start_limit();
    let systemd = fake.client(PATIENT);
    for _ in 0..8 {
        systemd.restart(UNIT).await.unwrap();
    }
    assert_eq!(fake.world().take_log().len(), 8);
}

#[tokio::test]
async fn only_units_in_memory_have_a_status() {
    let fake = Fake::default();
    fake.world().unit(UNIT).come_up();
    let systemd = fake.client(PATIENT);
    let statuses = systemd.statuses(&[UNIT, "new.service"]).await.unwrap();
    assert_eq!(statuses.keys().collect::<Vec<_>>(), [UNIT]);
    systemd.stop(UNIT).await.unwrap();
    assert!(systemd.status(UNIT).await.unwrap().is_none());
}
