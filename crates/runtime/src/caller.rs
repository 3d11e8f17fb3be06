//! Which controller is at work, and what each has done.

tokio::task_local! {
    pub(crate) static CONTROLLER: &'static str;
}

/// The name under which a call is made: the field manager with `-`, the reporter of Events with
/// `.dev/`. Outside a reconcile it is the operator's own.
pub(crate) fn caller(separator: &str) -> String {
    let name = CONTROLLER.try_with(|name| format!("noderepair{separator}{name}"));
    name.unwrap_or_else(|_| "noderepair".into())
}

/// What one controller has done since the process started.
#[derive(Clone, Copy, Default)]
pub struct Reconciles {
    pub count: u64,
    /// Those that the API server cut short.
    pub errors: u64,
    pub seconds: f64,
}
