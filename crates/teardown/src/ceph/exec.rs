//! Runs a program in a pod, bounded in time and in output.

use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Status;
use kube::api::AttachParams;
use kube::{Api, Client, ResourceExt};
use noderepair_api::printable;
use noderepair_runtime::ApiError;
use tokio::io::{AsyncRead, AsyncReadExt};

const TIMEOUT: Duration = Duration::from_secs(20);
/// Enough for ten thousand OSDs.
const MAX_OUTPUT: u64 = 16 << 20;
const MAX_QUOTE: usize = 300;

pub struct Output {
    pub code: i32,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
}

pub(super) async fn exec(
    client: &Client,
    pod: &Pod,
    arguments: Vec<String>,
) -> Result<Output, ApiError> {
    let containers = || pod.spec.iter().flat_map(|spec| &spec.containers);
    let container = containers()
        .find(|it| it.name == "rook-ceph-tools")
        .or(containers().next());
    let params = AttachParams {
        container: container.map(|it| it.name.clone()),
        ..AttachParams::default()
    };
    let pods = Api::<Pod>::namespaced(client.clone(), &pod.namespace().unwrap_or_default());
    let run = async {
        let mut process = pods.exec(&pod.name_any(), arguments, &params).await?;
        let (stdout, stderr) =
            tokio::try_join!(read_all(process.stdout()), read_all(process.stderr()))?;
        let status = match process.take_status() {
            Some(status) => status.await,
            None => None,
        };
        let status = status
            .ok_or_else(|| ApiError::new("the connection closed before the command ended"))?;
        let code = exit_code(status).map_err(ApiError::new)?;
        Ok(Output {
            code,
            stdout,
            stderr,
        })
    };
    tokio::time::timeout(TIMEOUT, run)
        .await
        .unwrap_or_else(|_| {
            Err(ApiError::new(format!(
                "no answer within {} s",
                TIMEOUT.as_secs()
            )))
        })
}

async fn read_all(stream: Option<impl AsyncRead + Unpin>) -> Result<Vec<u8>, ApiError> {
    let mut bytes = Vec::new();
    if let Some(stream) = stream {
        let read = stream.take(MAX_OUTPUT + 1).read_to_end(&mut bytes).await;
        if read.map_err(kube::Error::ReadEvents)? as u64 > MAX_OUTPUT {
            return Err(ApiError::new(format!(
                "its output exceeds {} MiB",
                MAX_OUTPUT >> 20
            )));
        }
    }
    Ok(bytes)
}

fn exit_code(status: Status) -> Result<i32, String> {
    if status.status.as_deref() == Some("Success") {
        return Ok(0);
    }
    let causes = status.details.and_then(|it| it.causes);
    let mut causes = causes.into_iter().flatten();
    let cause = causes.find(|it| it.reason.as_deref() == Some("ExitCode"));
    let code = cause.and_then(|it| it.message?.parse().ok());
    code.filter(|code| *code != 0)
        .ok_or_else(|| last_words(status.message.unwrap_or_default().as_bytes()))
}

/// Ceph's verdict comes last, after any warnings.
pub(super) fn last_words(text: &[u8]) -> String {
    let text = String::from_utf8_lossy(text);
    let line = text.lines().rfind(|line| !line.trim().is_empty());
    let line = line.unwrap_or("no message").trim().trim_end_matches('.');
    printable(line).chars().take(MAX_QUOTE).collect()
}
