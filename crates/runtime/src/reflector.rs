//! kube's reflector, running for as long as somebody holds it, and read as an error while its watch
//! is failing.

use std::fmt::Debug;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use kube::api::ObjectMeta;
use kube::{Api, Resource};
use kube_runtime::reflector::{Store, store::Writer};
use kube_runtime::watcher::{Config, Event, watcher};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::sync::watch;
use tokio::task::AbortHandle;

use crate::collection::PAGE;
use crate::watch::BackOff;
use crate::{ApiError, bounded};

/// What a reflector needs of an object's metadata. Its store panics without a name.
pub fn trimmed(metadata: &ObjectMeta) -> ObjectMeta {
    ObjectMeta {
        name: Some(metadata.name.clone().unwrap_or_default()),
        namespace: metadata.namespace.clone(),
        uid: metadata.uid.clone(),
        resource_version: metadata.resource_version.clone(),
        ..ObjectMeta::default()
    }
}

/// Hears of each changed object, or of `None` when anything may have changed.
type Listener<T> = dyn Fn(Option<&T>) + Send + Sync;

pub struct Reflector<T: Resource<DynamicType = ()> + 'static> {
    store: Store<T>,
    /// Whether the store can be trusted. `None` while a list is awaited.
    health: watch::Receiver<Option<Result<(), ApiError>>>,
    listeners: Arc<Mutex<Vec<Weak<Listener<T>>>>>,
    task: AbortHandle,
}

/// Keeps a reflector running, and its listener called.
pub struct Subscription<T: Resource<DynamicType = ()> + 'static> {
    reflector: Arc<Reflector<T>>,
    _listener: Arc<Listener<T>>,
}

impl<T: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + Sync> Reflector<T> {
    /// `fields` is a field selector, or empty for all objects.
    pub fn start(api: Api<T>, fields: &str, period: Duration) -> Arc<Self> {
        let config = Config {
            field_selector: (!fields.is_empty()).then(|| fields.into()),
            timeout: u32::try_from(period.as_secs()).ok(),
            ..Config::default().page_size(PAGE)
        };
        let (mut writer, (sender, health)) = (Writer::default(), watch::channel(None));
        let listeners = Arc::<Mutex<Vec<Weak<Listener<T>>>>>::default();
        let (store, heard_by) = (writer.as_reader(), listeners.clone());
        let report = move |health, changed: Option<&T>| {
            sender.send_replace(health);
            (heard_by.lock()).retain(|it| it.upgrade().map(|hear| hear(changed)).is_some());
        };
        let task = tokio::spawn(async move {
            let mut back_off = BackOff::new();
            // A watcher would resume after an error without saying so. A new one lists, and that shows.
            loop {
                let events = watcher(api.clone(), config.clone());
                let mut events = events.map_err(ApiError::from).boxed();
                let mut is_listed = false;
                let error = loop {
                    let event = match is_listed {
                        true => events.try_next().await,
                        false => bounded(events.try_next()).await,
                    };
                    let event = match event {
                        Ok(Some(event)) => event,
                        Ok(None) => break ApiError::new("the watch has stopped"),
                        Err(error) => break error,
                    };
                    writer.apply_watcher_event(&event);
                    match &event {
                        Event::Init | Event::InitApply(_) => {}
                        Event::Apply(it) | Event::Delete(it) => report(Some(Ok(())), Some(it)),
                        Event::InitDone => {
                            is_listed = true;
                            report(Some(Ok(())), None);
                        }
                    }
                };
                // Watches end all the time, so only a refusal or a failed list is a failure.
                let is_failure = !is_listed || error.code() == Some(403);
                let verb = if is_listed { "watch" } else { "list" };
                let error = error.context(format!("{verb} {}", T::plural(&())));
                report(is_failure.then_some(Err(error)), None);
                back_off.pause().await;
            }
        });
        Arc::new(Self {
            store,
            health,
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

impl<T: Resource<DynamicType = ()>> Drop for Reflector<T> {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl<T: Resource<DynamicType = ()> + Clone> Subscription<T> {
    /// Waits for any list, which is itself bounded. The order is steady, for steady messages.
    pub async fn items(&self) -> Result<Vec<Arc<T>>, ApiError> {
        let mut health = self.reflector.health.clone();
        match health.wait_for(Option::is_some).await.as_deref() {
            Ok(Some(health)) => health.clone()?,
            _ => return Err(ApiError::new("the watch has stopped")),
        }
        let mut items = self.reflector.store.state();
        items.sort_unstable_by(|a, b| a.meta().uid.cmp(&b.meta().uid));
        Ok(items)
    }
}
