//! One request in the place of many that ask the same at about the same time.

use std::sync::atomic::{AtomicU64, Ordering};

use tokio::sync::Mutex;

/// This is no cache: each caller gets the answer to a request that was sent after it asked.
pub(crate) struct SharedRead<T> {
    sent: AtomicU64,
    /// The last answer, with how many requests had been sent before its own.
    last: Mutex<Option<(u64, T)>>,
}

impl<T: Clone> SharedRead<T> {
    pub fn new() -> Self {
        Self {
            sent: AtomicU64::new(0),
            last: Mutex::new(None),
        }
    }

    pub async fn get(&self, read: impl Future<Output = T>) -> T {
        let asked = self.sent.load(Ordering::SeqCst);
        let mut last = self.last.lock().await;
        if let Some((_, answer)) = last.as_ref().filter(|(sent, _)| *sent >= asked) {
            return answer.clone();
        }
        let sent = self.sent.fetch_add(1, Ordering::SeqCst);
        last.insert((sent, read.await)).1.clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn only_a_request_that_was_sent_after_the_question_answers_it() {
        let shared = SharedRead::new();
        let ask = |answer| {
            shared.get(async move {
                tokio::task::yield_now().await;
                answer
            })
        };
        let answers = futures::future::join_all([1, 2, 3].map(ask)).await;
        assert_eq!(answers, [1, 2, 2]);
        assert_eq!(ask(4).await, 4);
    }
}
