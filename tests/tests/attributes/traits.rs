//! Trait methods, and other attributes that rewrite a function.

use std::collections::HashMap;
use std::fmt;

use async_trait::async_trait;
use cache_runtime::{cached, evict, put};
use tracing::instrument;

use crate::fixtures::{Db, Shop, pass, tests};

#[derive(Clone, Debug)]
struct Repo {
    db: Db,
    tenant: u8,
}

trait Native {
    fn db(&self) -> &Db;

    fn required(&self, id: i64) -> impl Future<Output = Shop> + Send;

    #[cached(key = "native:provided:<id>", ttl = 30)]
    async fn provided(&self, id: i64) -> Shop {
        self.db().shop(id).await
    }
}

impl Native for Repo {
    fn db(&self) -> &Db {
        &self.db
    }

    #[cached(key = "native:required:<id>", ttl = 30)]
    async fn required(&self, id: i64) -> Shop {
        self.db.shop(id).await
    }
}

impl Native for Db {
    fn db(&self) -> &Db {
        self
    }

    async fn required(&self, id: i64) -> Shop {
        self.shop(id).await
    }
}

#[async_trait]
trait Boxed: Sync {
    async fn shop(&self, id: i64) -> Result<Shop, fmt::Error>;
    async fn sum(&self, pair: (u8, u8), text: String) -> String;
    async fn refreshed(&self, name: &str) -> u32;
    async fn shops(&self, ids: &[i64]) -> HashMap<i64, Shop>;
    async fn close(&self, id: i64);
    async fn replace(&self, id: i64) -> Shop;

    #[cached(key = "boxed:provided:<id>", skip(self), ttl = 30)]
    async fn provided(&self, id: i64) -> Result<u32, fmt::Error> {
        Ok(self.shop(id).await?.revision)
    }
}

#[async_trait]
impl Boxed for Repo {
    #[instrument(skip(self))]
    #[cached(key = "<self.tenant>:outlet:<id>", ttl = u64::from(self.tenant) * 30)]
    async fn shop(&self, id: i64) -> Result<Shop, fmt::Error> {
        if id < 0 {
            return Err(fmt::Error);
        }
        Ok(self.db.shop(id).await)
    }

    #[cached(key = "<self.tenant>:sum:<a>:<b>:<text>", ttl = 30)]
    #[instrument]
    async fn sum(&self, (a, b): (u8, u8), mut text: String) -> String {
        self.db.query().await;
        text.push('=');
        format!("{text}{}", a + b + self.tenant)
    }

    #[cached(key = "refreshed:<name>", ttl = 30, strategy = "logical")]
    async fn refreshed(&self, name: &str) -> u32 {
        assert_eq!(name, "a");
        self.db.query().await
    }

    #[cached(key = "<self.tenant>:outlet:<id>", each(id in ids), ttl = 30)]
    async fn shops(&self, ids: &[i64]) -> HashMap<i64, Shop> {
        let revision = self.db.query().await;
        ids.iter().map(|&id| (id, Shop { id, revision })).collect()
    }

    #[evict(key = "<self.tenant>:outlet:<id>")]
    async fn close(&self, id: i64) {
        assert_eq!(id, 7);
    }

    #[put(key = "<self.tenant>:outlet:<id>", ttl = 30)]
    #[evict(key = "boxed:provided:<id>")]
    async fn replace(&self, id: i64) -> Shop {
        self.db.shop(id).await
    }
}

#[derive(Debug)]
struct Filter {
    city: u8,
}

#[instrument(ret)]
#[cached(key = "above:<filter.city>", ttl = 30)]
async fn instrumented_above(db: &Db, filter: &Filter) -> (u8, u32) {
    (filter.city, db.query().await)
}

#[cached(key = "below:<id>", ttl = 30)]
#[instrument(err)]
async fn instrumented_below(db: &Db, id: i64) -> Result<Shop, fmt::Error> {
    Ok(db.shop(id).await)
}

fn repo(db: &Db) -> Repo {
    let db = db.clone();
    Repo { db, tenant: 1 }
}

tests! {
    async fn native_trait_methods_are_cached(db) {
        db.assert_cached(async || repo(db).required(7).await).await;
        db.assert_cached(async || Native::provided(&repo(db), 7).await).await;
    }

    async fn implementors_do_not_share_a_default_methods_values(db) {
        assert_ne!(Native::provided(&repo(db), 7).await, db.provided(7).await);
    }

    async fn async_trait_methods_are_cached(db) {
        let repo: &dyn Boxed = &repo(db);
        db.assert_cached(async || repo.shop(7).await).await.unwrap();
        db.assert_cached(async || repo.provided(8).await).await.unwrap();
        db.assert_cached(async || repo.shops(&[9]).await).await;
        assert_eq!(db.assert_cached(async || repo.sum((2, 3), "x".into()).await).await, "x=6");
        assert_eq!(repo.shop(-1).await, Err(fmt::Error));
    }

    async fn async_trait_methods_refresh_in_the_background(db) {
        let repo: &dyn Boxed = &repo(db);
        assert_eq!(repo.refreshed("a").await, 1);
        pass(31).await;
        assert_eq!(repo.refreshed("a").await, 1);
        pass(1).await;
        assert_eq!(repo.refreshed("a").await, 2);
    }

    async fn async_trait_methods_write(db) {
        let repo: &dyn Boxed = &repo(db);
        assert_eq!(repo.provided(7).await, Ok(1));
        repo.replace(7).await;
        assert_eq!(repo.provided(7).await, Ok(2));
        repo.close(7).await;
        assert_eq!(repo.shop(7).await.unwrap().revision, 3);
    }

    async fn instrument_works_above_and_below(db) {
        db.assert_cached(async || instrumented_above(db, &Filter { city: 1 }).await).await;
        db.assert_cached(async || instrumented_below(db, 7).await).await.unwrap();
    }
}
