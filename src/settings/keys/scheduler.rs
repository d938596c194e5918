use crate::settings::value::*;

keys! { "Scheduler":
    /// The scheduler's log level flag.
    SCHEDULER_TEST_LOG_LEVEL: Words = "--v=2";
    /// More arguments for the scheduler.
    SCHEDULER_TEST_ARGS: Words;
    /// The scheduler's configuration file.
    KUBE_SCHEDULER_CONFIG: Option<Document>, releases("1.19 and later");
    /// The scheduler's policy file.
    SCHEDULER_POLICY_CONFIG: Option<Document>, releases("1.18 to 1.22");
    /// The scheduler's algorithm provider.
    SCHEDULING_ALGORITHM_PROVIDER: Option<Text>, releases("1.18 to 1.21");
    /// The CPU request of the scheduler's pod.
    KUBE_SCHEDULER_CPU_REQUEST: Word = "75m";
    /// The scheduler's user id.
    KUBE_SCHEDULER_RUNASUSER: u32 = "2001";
    /// The scheduler's group id.
    KUBE_SCHEDULER_RUNASGROUP: u32 = "2001";
}
