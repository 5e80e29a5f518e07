//! Functions that call themselves, and others that return a future without being `async`.

use async_recursion::async_recursion;
use cache_runtime::{cached, evict};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use crate::fixtures::{Db, pass, tests};

#[async_recursion]
#[cached(key = "depth-above:<n>", ttl = 30, strategy = "logical")]
async fn above(db: &Db, n: u32) -> u32 {
    db.query().await;
    if n == 0 { 0 } else { above(db, n - 1).await + 1 }
}

#[cached(key = "depth-below:<n>", ttl = 30, strategy = "logical")]
#[async_recursion]
async fn below(db: &Db, n: u32) -> u32 {
    db.query().await;
    if n == 0 { 0 } else { below(db, n - 1).await + 1 }
}

#[cached(key = "depth-inline:<n>", ttl = 30, strategy = "logical", refresh = "inline")]
async fn inline(db: &Db, n: u32) -> u32 {
    db.query().await;
    if n == 0 { 0 } else { Box::pin(inline(db, n - 1)).await + 1 }
}

#[cached(key = "future:<n>", ttl = 30)]
fn boxed(db: &Db, n: u32) -> BoxFuture<'_, Result<u32, ()>> {
    async move { Ok(db.query().await + n) }.boxed()
}

#[evict(key = "future:<n>")]
#[expect(clippy::manual_async_fn, reason = "this is the signature under test")]
fn unboxed(n: u32) -> impl Future<Output = ()> + Send {
    async move {}
}

tests! {
    async fn each_level_of_a_recursion_is_cached(db) {
        for n in [2, 2, 1] {
            assert_eq!([above(db, n).await, below(db, n).await, inline(db, n).await], [n; 3]);
        }
        assert_eq!(db.queries(), 9);
    }

    async fn a_recursion_refreshes_in_the_background(db) {
        above(db, 1).await;
        pass(31).await;
        assert_eq!((above(db, 1).await, db.queries()), (1, 2));
        pass(1).await;
        assert_eq!(db.queries(), 4);
    }

    async fn a_function_may_return_its_body_as_a_future(db) {
        assert_eq!(db.assert_cached(async || boxed(db, 10).await).await, Ok(11));
        unboxed(10).await;
        assert_eq!(boxed(db, 10).await, Ok(12));
    }
}
