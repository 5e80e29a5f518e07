//! Instantiations share values only when they differ in nothing but the type of a handle.

use std::any::type_name;
use std::fmt::{Debug, Display};
use std::marker::PhantomData;

use cache_runtime::{cached, put};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::fixtures::{Db, tests};

#[cached(key = "name", ttl = 30)]
async fn name_of<T>(db: &Db) -> String
where
    T: ?Sized,
{
    db.query().await;
    type_name::<T>().to_owned()
}

#[cached(key = "width", ttl = 30)]
async fn width<const N: usize>(db: &Db) -> usize {
    db.query().await;
    N
}

#[cached(key = "shown:<value>", ttl = 30)]
async fn shown(db: &Db, value: impl Serialize + Debug) -> String {
    db.query().await;
    format!("{value:?}")
}

#[cached(key = "default", ttl = 30)]
async fn default<T>(db: &Db) -> T
where
    T: Default + Serialize + DeserializeOwned + Clone + PartialEq + Send + Sync + 'static,
{
    db.query().await;
    T::default()
}

/// In the manner of sqlx.
trait Executor<'c>: Send {
    fn db(self) -> &'c Db;
}

struct Connection(Db);

struct Transaction(Db);

impl<'c> Executor<'c> for &'c Db {
    fn db(self) -> &'c Db {
        self
    }
}

impl<'c> Executor<'c> for &'c mut Connection {
    fn db(self) -> &'c Db {
        &self.0
    }
}

impl<'c> Executor<'c> for &'c mut Transaction {
    fn db(self) -> &'c Db {
        &self.0
    }
}

#[cached(key = "count", shared, ttl = 30)]
async fn by_parameter<'c, E>(executor: E) -> u32
where
    E: Executor<'c>,
{
    executor.db().query().await
}

#[cached(key = "count", shared, ttl = 30)]
async fn by_impl_trait(executor: impl Executor<'_>) -> u32 {
    executor.db().query().await
}

#[cached(key = "count", shared, ttl = 30)]
async fn by_bound<'c, E: Executor<'c>>(first: E, second: impl Executor<'_>) -> u32 {
    first.db().query().await + second.db().query().await
}

#[cached(key = "count", shared, ttl = 30)]
async fn by_connection(conn: &mut Connection) -> u32 {
    conn.db().query().await
}

#[cached(key = "count", shared, ttl = 30)]
async fn by_transaction(tx: &mut Transaction) -> u32 {
    tx.db().query().await
}

#[cached(key = "mixed:<label>", ttl = 30)]
async fn mixed<'c, T, E: Executor<'c>>(executor: E, label: impl Serialize + Display) -> String {
    executor.db().query().await;
    format!("{label} {}", type_name::<T>())
}

struct Table<T> {
    db: Db,
    row: PhantomData<T>,
}

impl<T> Table<T> {
    fn new(db: &Db) -> Self {
        let (db, row) = (db.clone(), PhantomData);
        Self { db, row }
    }

    #[cached(key = "count", shared, ttl = 30)]
    async fn count(&self) -> u32 {
        self.db.query().await
    }

    #[put(key = "count", ttl = 30)]
    async fn set_count(&self, count: u32) -> u32 {
        count
    }
}

#[cached(key = "rows", ttl = 30)]
async fn rows<T>(repo: &Table<T>) -> u32 {
    repo.db.query().await
}

impl Connection {
    #[cached(key = "count", shared, ttl = 30)]
    async fn count(&self, db: &Db) -> u32 {
        db.query().await
    }
}

tests! {
    async fn type_arguments_keep_values_apart(db) {
        assert_eq!(db.assert_cached(async || name_of::<u8>(db).await).await, "u8");
        assert_eq!(db.assert_cached(async || name_of::<str>(db).await).await, "str");
        for _ in 0..2 {
            assert_eq!(name_of::<u8>(db).await, "u8");
            assert_eq!(name_of::<str>(db).await, "str");
            assert_eq!(name_of::<fn(u8, u8) -> u8>(db).await, "fn(u8, u8) -> u8");
        }
        db.assert_cached(async || default::<u8>(db).await).await;
        db.assert_cached(async || default::<u16>(db).await).await;
    }

    async fn const_arguments_keep_values_apart(db) {
        assert_eq!(db.assert_cached(async || width::<1>(db).await).await, 1);
        assert_eq!(db.assert_cached(async || width::<2>(db).await).await, 2);
    }

    async fn impl_trait_arguments_keep_values_apart(db) {
        assert_eq!(db.assert_cached(async || shown(db, 7).await).await, "7");
        assert_eq!(db.assert_cached(async || shown(db, "7").await).await, "\"7\"");
    }

    async fn the_arguments_of_an_impl_keep_values_apart(db) {
        db.assert_cached(async || Table::<u8>::new(db).count().await).await;
        db.assert_cached(async || Table::<u16>::new(db).count().await).await;
    }

    async fn methods_of_one_instantiation_share_values(db) {
        Table::<u8>::new(db).set_count(40).await;
        assert_eq!(Table::<u8>::new(db).count().await, 40);
        assert_eq!(Table::<u16>::new(db).count().await, 1);
    }

    async fn an_argument_inside_a_handles_type_keeps_values_apart(db) {
        db.assert_cached(async || rows(&Table::<u8>::new(db)).await).await;
        db.assert_cached(async || rows(&Table::<u16>::new(db)).await).await;
    }

    async fn the_type_of_a_handle_does_not_matter(db) {
        let mut conn = Connection(db.clone());
        assert_eq!(by_parameter(db).await, 1);
        assert_eq!(by_parameter(&mut conn).await, 1);
        assert_eq!(by_impl_trait(db).await, 1);
        assert_eq!(by_impl_trait(&mut conn).await, 1);
        assert_eq!(by_bound(db, &mut conn).await, 1);
        assert_eq!(by_connection(&mut conn).await, 1);
        assert_eq!(conn.count(db).await, 1);
    }

    async fn a_handle_is_told_from_the_other_arguments(db) {
        let mut conn = Connection(db.clone());
        assert_eq!(mixed::<u8, _>(db, 1).await, "1 u8");
        assert_eq!(mixed::<u8, _>(&mut conn, 1).await, "1 u8");
        assert_eq!(db.queries(), 1);
        mixed::<u8, _>(db, "1").await;
        assert_eq!(mixed::<i8, _>(db, "1").await, "1 i8");
        assert_eq!(db.queries(), 3);
    }

    async fn a_transaction_neither_reads_nor_fills_the_cache(db) {
        let mut tx = Transaction(db.clone());
        assert_eq!(by_transaction(&mut tx).await, 1);
        assert_eq!(by_parameter(&mut tx).await, 2);
        assert_eq!(by_parameter(db).await, 3);
        assert_eq!(by_transaction(&mut tx).await, 4);
        assert_eq!(by_impl_trait(&mut tx).await, 5);
    }
}
