//! Methods on rows that take the connection by `&mut`, and inserts from borrowed structs.

use cache_runtime::{cached, evict, put, transaction};
use diesel::prelude::*;
use diesel::result::Error::NotFound;
use diesel_async::sync_connection_wrapper::SyncConnectionWrapper;
use diesel_async::{AsyncConnection, RunQueryDsl, SimpleAsyncConnection};
use serde::{Deserialize, Serialize};
use tracing::instrument;

use crate::with_cache;

type AsyncSqliteConnection = SyncConnectionWrapper<SqliteConnection>;

diesel::table!(albums (id) { id -> Integer, title -> Text, });
diesel::table!(tracks (id) { id -> Integer, album_id -> Integer, title -> Text, added -> Timestamp, });

#[derive(Clone, Debug, Serialize, Deserialize, Queryable, Identifiable)]
struct Album {
    id: i32,
    title: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, Queryable, Identifiable, Associations)]
#[diesel(belongs_to(Album))]
struct Track {
    id: i32,
    album_id: i32,
    title: String,
    added: chrono::NaiveDateTime,
}

#[derive(Insertable, AsChangeset)]
#[diesel(table_name = albums)]
struct NewAlbum<'a> {
    id: i32,
    title: &'a str,
}

#[derive(Debug, thiserror::Error)]
enum RemoveError {
    #[error("no track is called {title}")]
    Unknown { title: String },
    #[error(transparent)]
    Database(#[from] diesel::result::Error),
}

impl Album {
    #[cached(key = "album:<id>", not_found = NotFound, ttl = 60)]
    async fn find(conn: &mut AsyncSqliteConnection, id: i32) -> QueryResult<Self> {
        albums::table.find(id).first(conn).await
    }

    #[cached(key = "albums", ttl = 60)]
    async fn count(conn: &mut AsyncSqliteConnection) -> QueryResult<i64> {
        albums::table.count().get_result(conn).await
    }

    #[cached(key = "track:<self.id>:<title>", tags = ["tracks:<self.id>"], skip(self), ttl = 60)]
    async fn track(
        &self,
        conn: &mut AsyncSqliteConnection,
        title: &str,
    ) -> QueryResult<Option<Track>> {
        let query = Track::belonging_to(self).filter(tracks::title.eq(title));
        query.first(conn).await.optional()
    }

    #[cached(key = "tracks:<self.id>:<offset>:<limit>", tags = ["tracks:<self.id>"], ttl = 60)]
    #[instrument(skip_all, fields(album.title = %self.title))]
    async fn page(
        &self,
        conn: &mut AsyncSqliteConnection,
        offset: i64,
        limit: i64,
    ) -> QueryResult<(Vec<Track>, i64)> {
        use diesel::dsl::count_star;

        let all = || tracks::table.filter(tracks::album_id.eq(self.id));
        let total = all().select(count_star()).get_result(conn).await?;
        Ok((all().offset(offset).limit(limit).load(conn).await?, total))
    }

    #[cached(key = "albums:<sort>", ttl = 60)]
    async fn sorted(conn: &mut AsyncSqliteConnection, sort: &str) -> QueryResult<Vec<Album>> {
        let query = match sort {
            "title" => albums::table.order(albums::title).into_boxed(),
            _ => albums::table.order(albums::id).into_boxed(),
        };
        query.load(conn).await
    }

    #[evict(tags = ["tracks:<self.id>"])]
    async fn remove_track(
        &self,
        conn: &mut AsyncSqliteConnection,
        title: &str,
    ) -> Result<(), RemoveError> {
        let doomed = Track::belonging_to(self).filter(tracks::title.eq(title));
        if diesel::delete(doomed).execute(conn).await? == 0 {
            return Err(RemoveError::Unknown { title: title.into() });
        }
        Ok(())
    }

    #[evict(key = "album:<id>", each(id in ids))]
    async fn remove_all(conn: &mut AsyncSqliteConnection, ids: &[i32]) -> QueryResult<usize> {
        let doomed = albums::table.filter(albums::id.eq_any(ids));
        conn.transaction(async |conn| diesel::delete(doomed).execute(conn).await).await
    }
}

impl NewAlbum<'_> {
    #[evict(key = "album:<result.id>", key = "albums")]
    async fn create(&self, conn: &mut AsyncSqliteConnection) -> QueryResult<Album> {
        conn.transaction(async |conn| {
            diesel::insert_into(albums::table).values(self).execute(conn).await?;
            albums::table.find(self.id).first(conn).await
        })
        .await
    }

    #[put(key = "album:<self.id>", ttl = 60)]
    async fn update(&self, conn: &mut AsyncSqliteConnection) -> QueryResult<Album> {
        let row = albums::table.find(self.id);
        diesel::update(row).set(self).execute(conn).await?;
        row.first(conn).await
    }
}

async fn database() -> AsyncSqliteConnection {
    let mut conn = AsyncSqliteConnection::establish(":memory:").await.unwrap();
    let schema = "
        CREATE TABLE albums (id INTEGER PRIMARY KEY, title TEXT);
        CREATE TABLE tracks (id INTEGER PRIMARY KEY, album_id INTEGER, title TEXT, added TEXT);
        INSERT INTO albums VALUES (1, 'Tides');
        INSERT INTO tracks VALUES (1, 1, 'Ebb', '2024-02-29 12:00:00');";
    conn.batch_execute(schema).await.unwrap();
    conn
}

#[tokio::test]
async fn reads_are_hits() {
    async fn assert_answers(conn: &mut AsyncSqliteConnection) {
        let album = Album::find(conn, 1).await.unwrap();
        assert_eq!(Album::find(conn, 2).await.unwrap_err(), NotFound);
        assert_eq!(Album::count(conn).await, Ok(1));
        assert_eq!(Album::sorted(conn, "title").await.unwrap().len(), 1);
        assert!(album.track(conn, "Ebb").await.unwrap().is_some());
        assert_eq!(album.page(conn, 0, 10).await.unwrap().1, 1);
    }
    with_cache(async {
        let conn = &mut database().await;
        assert_answers(conn).await;
        let change =
            "DELETE FROM tracks; DELETE FROM albums; INSERT INTO albums VALUES (2, ''), (3, '')";
        conn.batch_execute(change).await.unwrap();
        assert_answers(conn).await;
    })
    .await;
}

/// `transaction` tells the cache that a write's commit is done. Without it the next read would
/// store nothing, and the write after that would have nothing to evict.
#[tokio::test]
async fn writes_evict() {
    with_cache(async {
        let conn = &mut database().await;
        let (draft, fixed) =
            (NewAlbum { id: 2, title: "Draft" }, NewAlbum { id: 2, title: "Fixed" });
        assert!(Album::find(conn, 2).await.is_err());
        transaction(draft.create(conn)).await.unwrap();
        assert_eq!(Album::find(conn, 2).await.unwrap().title, "Draft");
        transaction(fixed.update(conn)).await.unwrap();
        assert_eq!(Album::find(conn, 2).await.unwrap().title, "Fixed");
        transaction(Album::remove_all(conn, &[2, 3])).await.unwrap();
        assert!(Album::find(conn, 2).await.is_err());

        let album = Album::find(conn, 1).await.unwrap();
        assert!(album.track(conn, "Ebb").await.unwrap().is_some());
        album.remove_track(conn, "Ebb").await.unwrap();
        assert!(album.track(conn, "Ebb").await.unwrap().is_none());
    })
    .await;
}

#[tokio::test]
async fn a_slow_load_runs_once_though_every_caller_holds_a_connection() {
    #[cached(key = "slow", ttl = 60)]
    async fn slow(conn: &mut AsyncSqliteConnection) -> QueryResult<()> {
        tokio::time::sleep(std::time::Duration::from_millis(500)).await;
        conn.batch_execute("SELECT 1").await
    }

    let cache = cache_runtime::Cache::memory();
    let callers = (0..10).map(|_| {
        tokio::spawn(cache.scope(async {
            let mut conn = AsyncSqliteConnection::establish(":memory:").await.unwrap();
            slow(&mut conn).await.unwrap();
        }))
    });
    futures_util::future::try_join_all(callers).await.unwrap();
    assert_eq!(cache.stats().template("slow").loads, 1);
}
