//! Data layers in the styles of larger services.

use std::ops::Range;

use async_trait::async_trait;
use cache_runtime::{cached, evict, put};
use chrono::NaiveDate;
use serde::Serialize;
use tracing::instrument;
use uuid::Uuid;

use crate::fixtures::{Db, Shop, tests};

/// One handle for both a pool and the connection of a transaction.
enum DbPool<'a> {
    Pool(&'a Db),
    Lent(&'a mut Db),
}

impl DbPool<'_> {
    fn connection(&mut self) -> &Db {
        match self {
            Self::Pool(db) => db,
            Self::Lent(db) => db,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
struct StallId(i32);

#[async_trait]
trait Table: Sized {
    type Id;

    async fn read(source: &mut DbPool<'_>, id: Self::Id) -> Self;
    async fn update(source: &mut DbPool<'_>, id: Self::Id) -> Self;
    async fn update_within(source: &mut DbPool<'_>, id: Self::Id) -> Self;
}

#[async_trait]
impl Table for Shop {
    type Id = StallId;

    #[cached(key = "stall:<id>", ttl = 30)]
    async fn read(source: &mut DbPool<'_>, id: StallId) -> Self {
        source.connection().shop(id.0.into()).await
    }

    #[put(key = "stall:<id>", ttl = 30, autocommit)]
    async fn update(source: &mut DbPool<'_>, id: StallId) -> Self {
        source.connection().shop(id.0.into()).await
    }

    #[put(key = "stall:<id>", ttl = 30)]
    async fn update_within(source: &mut DbPool<'_>, id: StallId) -> Self {
        source.connection().shop(id.0.into()).await
    }
}

#[derive(Clone, Copy, Debug, Hash, Serialize)]
struct DeviceId(Uuid);

struct Account {
    id: i64,
}

/// Reads go to a replica, if there is one.
struct Storage {
    pool: Db,
    read_pool: Option<Db>,
}

impl Storage {
    fn read_pool(&self) -> &Db {
        self.read_pool.as_ref().unwrap_or(&self.pool)
    }
}

#[mockall::automock]
#[async_trait]
trait Events {
    async fn count(&self, account: &Account, device: DeviceId, days: Range<NaiveDate>) -> u32;
    async fn clear(&self, account: &Account);
}

#[async_trait]
impl Events for Storage {
    #[instrument(skip_all)]
    #[cached(key = "events:<account.id>:<device>:<days>", tags = ["events:<account.id>"], ttl = 30)]
    async fn count(&self, account: &Account, device: DeviceId, days: Range<NaiveDate>) -> u32 {
        self.read_pool().shop(account.id).await.revision
    }

    #[instrument(skip_all)]
    #[evict(tags = ["events:<account.id>"])]
    async fn clear(&self, account: &Account) {
        self.pool.shop(account.id).await;
    }
}

async fn count(events: &dyn Events) -> u32 {
    events.count(&Account { id: 1 }, DeviceId(Uuid::max()), NaiveDate::MIN..NaiveDate::MAX).await
}

tests! {
    async fn a_pool_that_is_lent_exclusively_may_be_a_transaction(db) {
        let (id, pool) = (StallId(7), &mut DbPool::Pool(db));
        let updated = Shop::update(pool, id).await;
        assert_eq!(Shop::read(pool, id).await, updated);
        let uncommitted = Shop::update_within(&mut DbPool::Lent(&mut db.clone()), id).await;
        assert_ne!(Shop::read(pool, id).await, uncommitted);
    }

    async fn a_method_that_picks_the_replica_is_a_handle(db) {
        let storage = Storage { pool: Db::default(), read_pool: Some(db.clone()) };
        db.assert_cached(async || count(&storage).await).await;
        storage.clear(&Account { id: 1 }).await;
        db.assert_cached(async || count(&storage).await).await;
    }

    async fn the_mock_of_a_trait_is_not_cached(_db) {
        let mut mock = MockEvents::new();
        mock.expect_count().times(2).return_const(5_u32);
        assert_eq!((count(&mock).await, count(&mock).await), (5, 5));
    }
}
