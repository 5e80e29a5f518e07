//! Associated functions on row types, generic over the executor, with writes in the caller's
//! transaction.

use cache_runtime::{cached, evict, put, transaction};
use futures_util::TryStreamExt;
use futures_util::future::join;
use serde::{Deserialize, Serialize};
use sqlx::sqlite::SqlitePoolOptions;
use sqlx::{
    Acquire, Executor, FromRow, QueryBuilder, Sqlite, SqliteConnection, SqlitePool, Transaction,
};

use crate::with_cache;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, sqlx::Type)]
#[sqlx(transparent)]
struct AuthorId(i64);

#[derive(Clone, Debug, Serialize, Deserialize, FromRow)]
struct Author {
    id: AuthorId,
    name: String,
}

#[derive(Debug, thiserror::Error)]
#[error("the database failed")]
struct StoreError(#[from] sqlx::Error);

impl Author {
    #[cached(key = "author:<id>", ttl = 60)]
    async fn get<'c, E>(id: AuthorId, executor: E) -> Result<Option<Self>, sqlx::Error>
    where
        E: Executor<'c, Database = Sqlite>,
    {
        let query = sqlx::query_as("SELECT id, name FROM authors WHERE id = ?");
        query.bind(id).fetch_optional(executor).await
    }

    #[cached(key = "author:<id>", each(id in ids, by = |author| author.id), ttl = 60)]
    async fn get_many<'c, E>(ids: Vec<AuthorId>, exec: E) -> Result<Vec<Author>, StoreError>
    where
        E: Executor<'c, Database = Sqlite>,
    {
        let mut query = QueryBuilder::new("SELECT id, name FROM authors WHERE id IN (");
        let mut list = query.separated(", ");
        for id in ids {
            list.push_bind(id);
        }
        Ok(query.push(")").build_query_as().fetch_all(exec).await?)
    }

    #[cached(key = "author-named:<lower>", with(lower = name.to_lowercase()), ttl = 60)]
    async fn named<'c, E>(name: String, executor: E) -> Result<Option<AuthorId>, sqlx::Error>
    where
        E: Executor<'c, Database = Sqlite>,
    {
        let query = sqlx::query_scalar("SELECT id FROM authors WHERE lower(name) = lower(?)");
        query.bind(name).fetch_optional(executor).await
    }

    #[cached(key = "token:<text:hash>", with(text = token.to_string()), ttl = 60)]
    async fn by_token<'c, E, T: ToString>(token: T, exec: E) -> Result<Option<Self>, StoreError>
    where
        E: Executor<'c, Database = Sqlite>,
    {
        let query = sqlx::query_as("SELECT id, name FROM authors WHERE token = ?");
        Ok(query.bind(token.to_string()).fetch_optional(exec).await?)
    }

    #[cached(key = "titles:<id>:<status>", tags = ["author:<id>"], ttl = 60)]
    async fn titles<'c, E>(id: AuthorId, status: &str, exec: E) -> sqlx::Result<Vec<String>>
    where
        E: Executor<'c, Database = Sqlite>,
    {
        let query = sqlx::query_scalar("SELECT title FROM books WHERE author = ? AND status = ?");
        query.bind(id).bind(status).fetch(exec).try_collect().await
    }

    #[cached(key = "authors", ttl = 60)]
    async fn count<'c>(db: impl Acquire<'c, Database = Sqlite>) -> sqlx::Result<i64> {
        let mut connection = db.acquire().await?;
        let query = sqlx::query_scalar("SELECT count(*) FROM authors");
        query.fetch_one(&mut *connection).await
    }

    #[put(key = "authors", ttl = 60)]
    async fn claim_count<'c>(_through: impl Executor<'c, Database = Sqlite>, count: i64) -> i64 {
        count
    }

    #[evict(key = "author:<self.id>", key = "authors")]
    async fn insert(&self, transaction: &mut Transaction<'_, Sqlite>) -> Result<(), StoreError> {
        let query = sqlx::query("INSERT INTO authors (id, name) VALUES (?, ?)");
        let query = query.bind(self.id).bind(&self.name);
        query.execute(&mut **transaction).await?;
        Ok(())
    }

    #[evict(key = "author:<id>", key = "authors", tags = ["author:<id>"])]
    async fn remove(
        id: AuthorId,
        transaction: &mut Transaction<'_, Sqlite>,
    ) -> sqlx::Result<Option<()>> {
        let query = sqlx::query("DELETE FROM authors WHERE id = ?").bind(id);
        let done = query.execute(&mut **transaction).await?;
        Ok((done.rows_affected() > 0).then_some(()))
    }
}

const ADA: AuthorId = AuthorId(1);
const BEN: AuthorId = AuthorId(2);

async fn database() -> SqlitePool {
    let options = SqlitePoolOptions::new().max_connections(1);
    let pool = options.connect("sqlite::memory:").await.unwrap();
    let schema = "
        CREATE TABLE authors (id INTEGER PRIMARY KEY, name TEXT NOT NULL, token TEXT);
        CREATE TABLE books (author REFERENCES authors ON DELETE CASCADE, title, status);
        INSERT INTO authors VALUES (1, 'Ada', 'secret'), (2, 'Ben', NULL);
        INSERT INTO books VALUES (1, 'Notes', 'published');";
    pool.execute(schema).await.unwrap();
    pool
}

#[tokio::test]
async fn reads_are_hits_through_any_executor() {
    macro_rules! assert_answers {
        ($executor:expr) => {
            assert_eq!(Author::get(ADA, $executor).await.unwrap().unwrap().name, "Ada");
            assert_eq!(Author::named("ADA".into(), $executor).await.unwrap(), Some(ADA));
            assert!(Author::by_token("secret", $executor).await.unwrap().is_some());
            assert_eq!(Author::titles(ADA, "published", $executor).await.unwrap(), ["Notes"]);
        };
    }
    with_cache(async {
        let pool = database().await;
        assert_answers!(&pool);
        assert_eq!(Author::count(&pool).await.unwrap(), 2);
        pool.execute("DELETE FROM authors").await.unwrap();

        assert_eq!(Author::count(&pool).await.unwrap(), 2);
        let mut connection = pool.acquire().await.unwrap();
        assert_answers!(&mut *connection);
    })
    .await;
}

#[tokio::test]
async fn a_batch_shares_entries_with_the_single_read() {
    with_cache(async {
        let pool = database().await;
        Author::get(ADA, &pool).await.unwrap();
        pool.execute("UPDATE authors SET name = 'Changed'").await.unwrap();

        let found = Author::get_many(vec![BEN, AuthorId(9), ADA], &pool).await;
        let names: Vec<_> = found.unwrap().into_iter().map(|author| author.name).collect();
        assert_eq!(names, ["Changed", "Ada"]);
    })
    .await;
}

#[tokio::test]
async fn writes_in_the_callers_transaction_evict() {
    with_cache(async {
        let pool = database().await;
        let cy = Author { id: AuthorId(3), name: "Cy".into() };
        assert!(Author::get(cy.id, &pool).await.unwrap().is_none());
        assert_eq!(Author::titles(ADA, "published", &pool).await.unwrap(), ["Notes"]);

        transaction(async {
            let mut tx = pool.begin().await.unwrap();
            cy.insert(&mut tx).await.unwrap();
            assert_eq!(Author::remove(ADA, &mut tx).await.unwrap(), Some(()));
            tx.commit().await.unwrap();
        })
        .await;

        assert!(Author::get(cy.id, &pool).await.unwrap().is_some());
        assert!(Author::titles(ADA, "published", &pool).await.unwrap().is_empty());
    })
    .await;
}

#[tokio::test]
async fn a_generic_handle_is_a_pool_or_a_connection_by_its_type() {
    with_cache(async {
        let pool = database().await;
        Author::claim_count(&pool, 40).await;
        assert_eq!(Author::count(&pool).await.unwrap(), 40);

        let mut tx = pool.begin().await.unwrap();
        Author::claim_count(&mut *tx, 50).await;
        tx.rollback().await.unwrap();
        assert_eq!(Author::count(&pool).await.unwrap(), 2);
    })
    .await;
}

#[tokio::test]
async fn a_count_that_is_rolled_back_is_not_cached() {
    #[evict(key = "author:<id>")]
    async fn delete(conn: &mut SqliteConnection, id: AuthorId) -> sqlx::Result<()> {
        sqlx::query("DELETE FROM authors WHERE id = ?").bind(id).execute(conn).await.map(drop)
    }

    #[cached(key = "author-count", ttl = 60)]
    async fn count<'c>(executor: impl Executor<'c, Database = Sqlite>) -> sqlx::Result<i64> {
        sqlx::query_scalar("SELECT count(*) FROM authors").fetch_one(executor).await
    }

    with_cache(async {
        let pool = database().await;
        let mut tx = pool.begin().await.unwrap();
        delete(&mut tx, BEN).await.unwrap();
        assert_eq!(count(&mut *tx).await.unwrap(), 1);
        tx.rollback().await.unwrap();
        assert_eq!(count(&pool).await.unwrap(), 2);
    })
    .await;
}

#[tokio::test]
async fn a_caller_with_the_last_connection_does_not_wait_for_a_load_that_needs_it() {
    #[cached(key = "one", ttl = 60, wait = "1h")]
    async fn one<'c>(executor: impl Executor<'c, Database = Sqlite>) -> sqlx::Result<i64> {
        sqlx::query_scalar("SELECT 1").fetch_one(executor).await
    }

    with_cache(async {
        let pool = database().await;
        let mut conn = pool.acquire().await.unwrap();
        let both = join(one(&pool), async move { one(&mut *conn).await }).await;
        assert!(matches!(both, (Ok(1), Ok(1))), "{both:?}");
    })
    .await;
}
