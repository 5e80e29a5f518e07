//! A login that the program replaces while it runs.

use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use redis::{BasicAuth, RedisResult, StreamingCredentialsProvider};
use tokio::sync::watch;

/// A user and password for [`Builder::credentials`](crate::Builder::credentials). Clones share them.
///
/// ```
/// use cache_runtime::{Cache, Credentials};
///
/// let credentials = Credentials::new("app", "the first token");
/// let builder = Cache::builder().credentials(credentials.clone());
/// // Later, before that token expires:
/// credentials.set("app", "the next token");
/// ```
#[derive(Clone, Debug)]
pub struct Credentials(watch::Sender<BasicAuth>);

impl Credentials {
    /// On a server that has only a password, the user is `default`.
    pub fn new(user: impl Into<String>, password: impl Into<String>) -> Self {
        Self(watch::Sender::new(BasicAuth::new(user.into(), password.into())))
    }

    /// Open connections log in again at once, and later ones use these too. A connection that is
    /// refused goes on under its old login.
    pub fn set(&self, user: impl Into<String>, password: impl Into<String>) {
        self.0.send_replace(BasicAuth::new(user.into(), password.into()));
    }
}

impl StreamingCredentialsProvider for Credentials {
    fn subscribe(&self) -> BoxStream<'static, RedisResult<BasicAuth>> {
        let mut changes = self.0.subscribe();
        // A connection logs in with the first item, so that must be the current one.
        changes.mark_changed();
        let next = async |mut changes: watch::Receiver<BasicAuth>| {
            changes.changed().await.ok()?;
            let current = changes.borrow_and_update().clone();
            Some((Ok(current), changes))
        };
        stream::unfold(changes, next).boxed()
    }
}
