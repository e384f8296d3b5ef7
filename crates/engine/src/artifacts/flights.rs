//! Lets tasks that want the same thing share one attempt to get it.

use std::{
    collections::HashMap,
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
    time::Instant,
};

use tokio::sync::Mutex;

use super::{Error, Result};

/// Stands for where and how an attempt fetches, without keeping its credentials.
#[derive(Clone, Copy, PartialEq, Hash)]
pub struct Source(u64);

pub fn source(settings: impl Hash) -> Source {
    let mut hasher = DefaultHasher::new();
    settings.hash(&mut hasher);
    Source(hasher.finish())
}

enum Last<T> {
    Untried,
    Got(T),
    Failed { at: Instant, source: Source, error: Error },
}

type Slot<T> = Arc<Mutex<Last<T>>>;

pub struct Flights<K, T>(Mutex<HashMap<K, Slot<T>>>);

impl<K: Hash + Eq, T: Clone> Flights<K, T> {
    pub fn new() -> Self {
        Self(Mutex::default())
    }

    /// Runs `attempt` unless an earlier value is `still_good`. A failure reaches those who were waiting for
    /// the same source, so that a hundred hosts do not sit out a hundred timeouts in turn.
    pub async fn share(
        &self,
        key: K,
        source: Source,
        still_good: fn(&T) -> bool,
        attempt: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let asked = Instant::now();
        let slot = self.0.lock().await.entry(key).or_insert_with(|| Mutex::new(Last::Untried).into()).clone();
        let mut last = slot.lock().await;
        match &*last {
            Last::Got(value) if still_good(value) => return Ok(value.clone()),
            Last::Failed { at, source: tried, error } if *at > asked && *tried == source => {
                return Err(error.clone());
            }
            _ => {}
        }
        let outcome = attempt.await;
        *last = match outcome.clone() {
            Ok(value) => Last::Got(value),
            Err(error) => Last::Failed { at: Instant::now(), source, error },
        };
        outcome
    }
}
