//! A short-lived copy of a collection, kept by a watch for as long as somebody holds it.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::task::AbortHandle;

use crate::watch::Update;
use crate::{ApiError, Collection, Named};

/// Hears of each changed object, or of `None` when anything may have changed.
type Listener<T> = dyn Fn(Option<&T>) + Send + Sync;
type Contents<T> = Option<Result<BTreeMap<String, Arc<T>>, ApiError>>;

pub struct Reflector<T> {
    contents: watch::Receiver<Contents<T>>,
    listeners: Arc<Mutex<Vec<Weak<Listener<T>>>>>,
    task: AbortHandle,
}

/// Keeps a reflector running, and its listener called.
pub struct Subscription<T> {
    reflector: Arc<Reflector<T>>,
    _listener: Arc<Listener<T>>,
}

impl<T: Named> Reflector<T> {
    pub fn start(collection: Collection<T>, period: Duration) -> Arc<Self> {
        let (sender, contents) = watch::channel::<Contents<T>>(None);
        let listeners = Arc::<Mutex<Vec<Weak<Listener<T>>>>>::default();
        let heard_by = listeners.clone();
        let report = move |update: Update<T>| {
            let mut changed = None;
            sender.send_modify(|contents| match (update, contents) {
                (Update::Listed(items, _), contents) => {
                    *contents = Some(Ok(items
                        .into_iter()
                        .map(|item| (item.uid().into(), Arc::new(item)))
                        .collect()));
                }
                (Update::Lost(error), contents) => *contents = Some(Err(error)),
                (Update::Changed(item), Some(Ok(items))) => {
                    items.insert(item.uid().into(), changed.insert(Arc::new(item)).clone());
                }
                (Update::Deleted(item), Some(Ok(items))) => changed = items.remove(item.uid()),
                _ => {}
            });
            heard_by.lock().retain(|listener| {
                listener
                    .upgrade()
                    .map(|listener| listener(changed.as_deref()))
                    .is_some()
            });
        };
        let task =
            tokio::spawn(async move { collection.follow(period, &Notify::new(), report).await });
        Arc::new(Self {
            contents,
            listeners,
            task: task.abort_handle(),
        })
    }

    pub fn subscribe(
        self: Arc<Self>,
        listener: impl Fn(Option<&T>) + Send + Sync + 'static,
    ) -> Subscription<T> {
        let listener: Arc<Listener<T>> = Arc::new(listener);
        self.listeners.lock().push(Arc::downgrade(&listener));
        Subscription {
            reflector: self,
            _listener: listener,
        }
    }
}

impl<T> Drop for Reflector<T> {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl<T> Subscription<T> {
    /// Waits for the first list, which is itself bounded.
    pub async fn items(&self) -> Result<Vec<Arc<T>>, ApiError> {
        let mut contents = self.reflector.contents.clone();
        match contents.wait_for(Option::is_some).await.as_deref() {
            Ok(Some(Ok(items))) => Ok(items.values().cloned().collect()),
            Ok(Some(Err(error))) => Err(error.clone()),
            _ => Err(ApiError::new("the watch has stopped")),
        }
    }
}
