//! The arguments that a refresh can work with.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::rc::Rc;
use std::sync::Arc;

use cache_runtime::cached;

use crate::fixtures::{Db, pass, tests};

#[cached(
    key = "copies:<text>:<list>:<maybe>:<owned>:<fixed>",
    skip(unread),
    ttl = 30,
    strategy = "logical",
    stale = "forever"
)]
async fn copies(
    db: &Db,
    mut text: &str,
    list: &[u8],
    maybe: Option<&str>,
    mut owned: String,
    fixed: &'static str,
    #[expect(unused_variables)] unread: &mut u8,
) -> (String, u32) {
    text = text.trim();
    owned.push('!');
    let seen = format!("{text} {list:?} {maybe:?} {owned} {fixed}");
    (seen, db.query().await)
}

#[derive(Debug, PartialEq)]
struct Absent(i64);

#[cached(key = "absent:<id>", not_found = Absent(id), ttl = 30, strategy = "logical")]
async fn absent(db: &Db, id: i64) -> Result<u32, Absent> {
    let count = db.query().await;
    (id > 0).then_some(count).ok_or(Absent(id))
}

#[cached(key = "generic", ttl = 30, strategy = "logical")]
async fn generic(repo: &(impl AsRef<Db> + Clone + Send + Sync + 'static)) -> u32 {
    repo.as_ref().query().await
}

#[cached(key = "inline", ttl = 30, strategy = "logical", refresh = "inline")]
async fn inline(conn: &mut Rc<Db>) -> u32 {
    conn.query().await
}

#[derive(Clone)]
struct Repo {
    db: Db,
    tenant: u8,
}

impl Repo {
    #[cached(key = "<self.tenant>:borrowed", ttl = 30, strategy = "logical")]
    async fn borrowed(&self) -> (String, u32) {
        struct Nested(u8);

        impl Nested {
            fn get(&self) -> u8 {
                self.0
            }
        }

        let seen = format!("{} {}", self.tenant, Nested(self::SPARE).get());
        (seen, self.db.query().await)
    }

    #[cached(key = "shared", ttl = 30, strategy = "logical")]
    async fn shared(self: &Arc<Self>) -> u32 {
        self.db.query().await
    }

    #[cached(key = "owned", ttl = 30, strategy = "logical")]
    async fn owned(self) -> u32 {
        self.db.query().await
    }

    #[cached(key = "<prefix>:<name>", each(name in names), ttl = 30, strategy = "logical")]
    async fn batch(self: Arc<Self>, prefix: String, names: &[&str]) -> BTreeMap<String, u32> {
        drop(prefix);
        let count = self.db.query().await;
        names.iter().map(|&name| (name.to_owned(), count)).collect()
    }
}

const SPARE: u8 = 9;

/// After it expires, a value is served once more while its successor loads.
async fn assert_refreshes<T: PartialEq + Debug>(db: &Db, call: impl AsyncFn() -> T) -> T {
    let old = db.assert_cached(async || call().await).await;
    pass(31).await;
    assert_eq!(call().await, old);
    pass(1).await;
    let new = call().await;
    assert_ne!(new, old);
    new
}

tests! {
    async fn a_background_refresh_owns_copies_of_the_arguments(db) {
        let call = async || copies(db, " a ", &[1], Some("b"), "c".into(), "d", &mut 0).await;
        assert_eq!(assert_refreshes(db, call).await, ("a [1] Some(\"b\") c! d".into(), 2));
        assert_refreshes(db, async || generic(&Arc::new(db.clone())).await).await;
    }

    async fn a_background_refresh_owns_a_copy_of_the_receiver(db) {
        let repo = Arc::new(Repo { db: db.clone(), tenant: 1 });
        assert_eq!(assert_refreshes(db, async || repo.borrowed().await).await.0, "1 9");
        assert_refreshes(db, async || repo.shared().await).await;
        assert_refreshes(db, async || Repo::clone(&repo).owned().await).await;
        assert_refreshes(db, async || repo.clone().batch("p".into(), &["a", "b"]).await).await;
    }

    async fn a_background_refresh_knows_not_found(db) {
        assert_refreshes(db, async || absent(db, 1).await).await.unwrap();
        assert_eq!(db.assert_cached(async || absent(db, 0).await).await, Err(Absent(0)));
    }

    async fn an_inline_refresh_takes_any_argument(db) {
        let mut conn = Rc::new(db.clone());
        assert_eq!(inline(&mut conn).await, 1);
        pass(31).await;
        inline(&mut conn).await;
        assert_eq!(db.queries(), 2);
        assert_eq!(inline(&mut conn).await, 2);
    }
}
