use crate::settings::value::*;

keys! { "Audit":
    /// Records the requests to the API server.
    ENABLE_APISERVER_ADVANCED_AUDIT: bool;
    /// The audit policy, in place of the default one.
    ADVANCED_AUDIT_POLICY: Option<Document>;
    /// Where events go: `log`, `webhook` or both.
    ADVANCED_AUDIT_BACKEND: Text = "log";
    /// Whether events that are too large are shortened.
    ADVANCED_AUDIT_TRUNCATING_BACKEND: Option<bool>;
    /// Lets `AuditSink` objects add back ends.
    ENABLE_APISERVER_DYNAMIC_AUDIT: bool, releases("1.18");
    /// How the log is written: `batch`, `blocking` or `blocking-strict`.
    ADVANCED_AUDIT_LOG_MODE: Option<Word>;
    /// The number of events that may wait for the log.
    ADVANCED_AUDIT_LOG_BUFFER_SIZE: Option<Word>;
    /// The most events in one batch for the log.
    ADVANCED_AUDIT_LOG_MAX_BATCH_SIZE: Option<Word>;
    /// The longest wait for such a batch to fill.
    ADVANCED_AUDIT_LOG_MAX_BATCH_WAIT: Option<Word>;
    /// The average number of such batches a second.
    ADVANCED_AUDIT_LOG_THROTTLE_QPS: Option<Word>;
    /// The most such batches at once.
    ADVANCED_AUDIT_LOG_THROTTLE_BURST: Option<Word>;
    /// The first wait before writing to the log again.
    ADVANCED_AUDIT_LOG_INITIAL_BACKOFF: Option<Word>, unused("no API server has the flag, and none starts with it");
    /// The webhook's address.
    GCP_AUDIT_URL: Option<Text>;
    /// How the webhook is called: `batch`, `blocking` or `blocking-strict`.
    ADVANCED_AUDIT_WEBHOOK_MODE: Option<Word> = "batch";
    /// The number of events that may wait for the webhook.
    ADVANCED_AUDIT_WEBHOOK_BUFFER_SIZE: Option<Word>;
    /// The most events in one batch for the webhook.
    ADVANCED_AUDIT_WEBHOOK_MAX_BATCH_SIZE: Option<Word>;
    /// The longest wait for such a batch to fill.
    ADVANCED_AUDIT_WEBHOOK_MAX_BATCH_WAIT: Option<Word>;
    /// The average number of such batches a second.
    ADVANCED_AUDIT_WEBHOOK_THROTTLE_QPS: Option<Word>;
    /// The most such batches at once.
    ADVANCED_AUDIT_WEBHOOK_THROTTLE_BURST: Option<Word>;
    /// The first wait before calling the webhook again.
    ADVANCED_AUDIT_WEBHOOK_INITIAL_BACKOFF: Option<Word>;
}
