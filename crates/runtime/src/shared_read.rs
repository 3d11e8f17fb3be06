//! One request in the place of many that ask the same at about the same time.

use std::any::Any;
use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

/// This is no cache: each caller gets the answer to a request that was sent after it asked.
#[derive(Default)]
pub(crate) struct SharedReads(Mutex<HashMap<String, Weak<dyn Any + Send + Sync>>>);

/// Lasts for as long as somebody waits for this answer.
struct Read<T> {
    sent: AtomicU64,
    /// The last answer, with how many requests had been sent before its own.
    last: tokio::sync::Mutex<Option<(u64, T)>>,
}

impl SharedReads {
    pub async fn get<T: Clone + Send + 'static>(
        &self,
        key: &str,
        read: impl Future<Output = T>,
    ) -> T {
        let shared = self.join::<T>(key);
        let asked = shared.sent.load(Ordering::SeqCst);
        let mut last = shared.last.lock().await;
        if let Some((_, answer)) = last.as_ref().filter(|(sent, _)| *sent >= asked) {
            return answer.clone();
        }
        let sent = shared.sent.fetch_add(1, Ordering::SeqCst);
        last.insert((sent, read.await)).1.clone()
    }

    fn join<T: Send + 'static>(&self, key: &str) -> Arc<Read<T>> {
        let mut reads = self.0.lock();
        reads.retain(|_, it| it.strong_count() > 0);
        if let Some(Ok(running)) = reads.get(key).and_then(Weak::upgrade).map(Arc::downcast) {
            return running;
        }
        let read = Arc::new(Read {
            sent: AtomicU64::new(0),
            last: tokio::sync::Mutex::new(None),
        });
        reads.insert(key.into(), Arc::<Read<T>>::downgrade(&read));
        read
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn only_a_request_that_was_sent_after_the_question_answers_it() {
        let shared = SharedReads::default();
        let ask = |(key, answer)| {
            shared.get(key, async move {
                tokio::task::yield_now().await;
                answer
            })
        };
        let questions = [("a", 1), ("a", 2), ("b", 3), ("a", 4)];
        assert_eq!(
            futures::future::join_all(questions.map(ask)).await,
            [1, 2, 3, 2]
        );
        assert_eq!(ask(("a", 5)).await, 5);
    }
}
