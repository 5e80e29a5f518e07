//! Writes whose commit comes after their function has returned.

use cache_runtime::{cached, evict, transaction};
use cache_tests::connection::{Connection, total};
use cache_tests::shops::{LONG, held, listed_shop, sees_a_late_commit, shop, stored};
use cache_tests::{Db, Failure, Found, Gate, Shop, Site, on_every_store, soon};

on_every_store!(
    a_reader_before_the_commit_leaves_nothing_stale,
    a_tag_stays_marked_until_the_commit,
    a_rollback_leaves_the_old_row,
    a_cancelled_transaction_may_commit_later,
    an_inner_transaction_holds_its_marks_until_the_outer_ends,
    an_uncommitted_row_is_seen_by_no_one_else,
    a_write_on_a_transaction_handle_may_commit_later,
    a_read_on_a_transaction_handle_is_uncached,
    a_write_that_says_autocommit_holds_no_mark,
);

/// A database transaction that changes one shop.
struct ShopTransaction {
    db: &'static Db,
    uncommitted: Option<Shop>,
}

impl ShopTransaction {
    fn begin(db: &'static Db) -> Self {
        Self { db, uncommitted: None }
    }

    fn row(&self, id: u64) -> Option<Shop> {
        self.uncommitted.or(self.db.row(id))
    }

    async fn commit(self) -> Result<(), Failure> {
        self.db.save(self.uncommitted.unwrap().id).await.map(drop)
    }
}

#[evict(key = "shop:<id>", tags = ["city:0"])]
async fn update(tx: &mut ShopTransaction, id: u64) {
    let version = tx.row(id).unwrap().version + 1;
    tx.uncommitted = Some(Shop { id, version });
}

async fn update_and_commit(db: &'static Db) -> Result<(), Failure> {
    transaction(async {
        let mut tx = ShopTransaction::begin(db);
        update(&mut tx, 1).await;
        tx.commit().await
    })
    .await
}

async fn a_reader_before_the_commit_leaves_nothing_stale(site: &Site) {
    let (db, (here, there)) = (Db::leaked(), site.pair().await);
    let (commit, writer) = held(&db.before_commit, &here, update_and_commit(db)).await;
    for cache in [&here, &there] {
        assert_eq!(soon(cache.scope(shop(db, 1))).await, Ok(db.row(1)));
    }
    commit.release();
    writer.await.unwrap();
    for cache in [&there, &here] {
        assert_eq!(cache.scope(shop(db, 1)).await, Ok(db.row(1)));
    }
    assert_eq!(stored(&here, 1).await, db.row(1), "the mark is still there");
}

async fn a_tag_stays_marked_until_the_commit(site: &Site) {
    let (db, (here, there)) = (Db::leaked(), site.pair().await);
    let (commit, writer) = held(&db.before_commit, &here, update_and_commit(db)).await;
    soon(there.scope(listed_shop(db, 1))).await.unwrap();
    commit.release();
    writer.await.unwrap();
    assert_eq!(there.scope(listed_shop(db, 1)).await, Ok(db.row(1)));
}

async fn a_rollback_leaves_the_old_row(site: &Site) {
    let (db, (here, there)) = (Db::leaked(), site.pair().await);
    let old = there.scope(shop(db, 1)).await;
    db.before_commit.set_failing(true);
    assert_eq!(here.scope(update_and_commit(db)).await, Err(Failure));
    for cache in [&there, &here] {
        assert_eq!(soon(cache.scope(shop(db, 1))).await, old);
    }
}

async fn a_cancelled_transaction_may_commit_later(site: &Site) {
    let (db, (here, there)) = (Db::leaked(), site.pair().await);
    let (_commit, writer) = held(&db.before_commit, &here, update_and_commit(db)).await;
    writer.cancel().await;
    sees_a_late_commit(db, [&here, &there]).await;
}

async fn an_inner_transaction_holds_its_marks_until_the_outer_ends(site: &Site) {
    let (db, (here, there)) = (Db::leaked(), site.pair().await);
    let outer = transaction(async {
        let mut tx = ShopTransaction::begin(db);
        transaction(update(&mut tx, 1)).await;
        tx.commit().await
    });
    let (commit, writer) = held(&db.before_commit, &here, outer).await;
    soon(there.scope(shop(db, 1))).await.unwrap();
    commit.release();
    writer.await.unwrap();
    assert_eq!(there.scope(shop(db, 1)).await, Ok(db.row(1)));
}

async fn an_uncommitted_row_is_seen_by_no_one_else(site: &Site) {
    #[cached(key = "shop:<id>", shared, ttl = LONG, wait = LONG, skip(uncommitted))]
    async fn read_own_write(uncommitted: Shop, id: u64) -> Found {
        Ok(Some(Shop { id, ..uncommitted }))
    }

    let (db, (here, there)) = (Db::leaked(), site.pair().await);
    here.scope(shop(db, 1)).await.unwrap();
    let open = Gate::default();
    let inside = open.clone();
    let reads = transaction(async move {
        // Shop 1 is cached and shop 2 is not. No mark protects either.
        for id in [1, 2] {
            let uncommitted = Shop { id, version: 99 };
            assert_eq!(read_own_write(uncommitted, id).await, Ok(Some(uncommitted)));
        }
        inside.pass().await
    });
    let (end, reader) = held(&open, &here, reads).await;
    for (cache, id) in [(&here, 1), (&here, 2), (&there, 1), (&there, 2)] {
        assert_eq!(soon(cache.scope(shop(db, id))).await, Ok(db.row(id)));
    }
    end.release();
    reader.await.unwrap();
}

async fn a_write_on_a_transaction_handle_may_commit_later(site: &Site) {
    let (db, (here, there)) = (Db::leaked(), site.pair().await);
    here.scope(update(&mut ShopTransaction::begin(db), 1)).await;
    sees_a_late_commit(db, [&here, &there]).await;
}

async fn a_read_on_a_transaction_handle_is_uncached(site: &Site) {
    #[cached(key = "shop:<id>", shared, ttl = LONG)]
    async fn read(tx: &ShopTransaction, id: u64) -> Option<Shop> {
        tx.row(id)
    }

    let (db, cache) = (Db::leaked(), site.cache().await);
    let uncommitted = Some(Shop { id: 1, version: 99 });
    let tx = ShopTransaction { db, uncommitted };
    for _ in 0..2 {
        assert_eq!(cache.scope(read(&tx, 1)).await, uncommitted);
        assert_eq!(cache.scope(shop(db, 1)).await, Ok(db.row(1)));
    }
    assert_eq!(cache.stats().template("shop:<id>").uncached, 2);
}

async fn a_write_that_says_autocommit_holds_no_mark(site: &Site) {
    #[evict(key = "shop:<id>", autocommit)]
    async fn save(conn: &mut Connection, id: u64) {
        conn.update(id);
        conn.commit();
    }

    let (db, (here, there)) = (Db::leaked(), site.default_pair().await);
    let mut conn = Connection::to(db);
    here.scope(save(&mut conn, 1)).await;
    assert_eq!(there.scope(shop(db, 1)).await, Ok(db.row(1)));
    assert_eq!(stored(&there, 1).await, db.row(1));
    here.scope(total(&mut conn, 1)).await.unwrap();
    assert_eq!(here.stats().template("total:<id>").uncached, 0);
}

#[test]
fn a_transaction_holds_its_future_once() {
    let large = async {
        let buffer = [0_u8; 10_000];
        tokio::task::yield_now().await;
        buffer.len()
    };
    assert!(size_of_val(&transaction(large)) < 10_000 + 256);
}
