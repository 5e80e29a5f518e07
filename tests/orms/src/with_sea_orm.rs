//! One backend behind `#[async_trait]` traits, with every method instrumented and transactions
//! in closures.

use std::collections::HashSet;

use async_trait::async_trait;
use cache_runtime::{cached, evict, put};
use sea_orm::{
    ActiveModelTrait, ColumnTrait, Condition, ConnectionTrait, Database, DatabaseConnection,
    DatabaseTransaction, DbErr, EntityTrait, PaginatorTrait, QueryFilter, Set, TransactionError,
    TransactionTrait,
};
use serde::{Deserialize, Serialize};
use tracing::instrument;

use crate::with_cache;

mod member {
    use sea_orm::entity::prelude::*;
    use serde::{Deserialize, Serialize};

    #[derive(Clone, Debug, PartialEq, Eq, Hash, DeriveEntityModel, Serialize, Deserialize)]
    #[sea_orm(table_name = "members")]
    pub struct Model {
        #[sea_orm(primary_key)]
        pub id: i32,
        pub name: String,
        pub team: String,
    }

    #[derive(Clone, Copy, Debug, EnumIter, DeriveRelation)]
    pub enum Relation {}

    impl ActiveModelBehavior for ActiveModel {}
}

use member::{Column, Entity as Members, Model as Member};

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error("there is no {0}")]
    Missing(String),
    #[error(transparent)]
    Database(#[from] DbErr),
    #[error(transparent)]
    Transaction(#[from] TransactionError<DbErr>),
}

type Result<T> = std::result::Result<T, Error>;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct MemberId(i32);

#[derive(Debug, Serialize)]
struct TeamName(String);

#[derive(Debug, Serialize)]
enum Filter {
    Named(String),
    Not(Box<Filter>),
    Any(Vec<Filter>),
}

impl From<Filter> for Condition {
    fn from(filter: Filter) -> Self {
        match filter {
            Filter::Named(name) => Self::all().add(Column::Name.eq(name)),
            Filter::Not(inner) => Self::from(*inner).not(),
            Filter::Any(all) => all.into_iter().map(Self::from).fold(Self::any(), Self::add),
        }
    }
}

#[derive(Debug)]
struct Rename {
    id: MemberId,
    name: String,
}

#[async_trait]
trait Directory: Send + Sync {
    async fn member(&self, id: MemberId) -> Result<Member>;
    async fn team(&self, team: &TeamName) -> Result<HashSet<Member>>;
    async fn search(&self, filter: Option<Filter>, with_teams: bool) -> Result<Vec<Member>>;
    async fn create(&self, name: String) -> Result<MemberId>;
    async fn rename(&self, request: Rename) -> Result<()>;
    async fn join(&self, id: MemberId, team: &TeamName) -> Result<()>;
}

struct Backend {
    sql_pool: DatabaseConnection,
}

#[async_trait]
impl Directory for Backend {
    #[instrument(skip(self), level = "debug", ret, err)]
    #[cached(
        key = "member:<id>",
        not_found = Error::Missing(format!("{id:?}")),
        skip(self.sql_pool),
        ttl = 60
    )]
    async fn member(&self, id: MemberId) -> Result<Member> {
        let found = Members::find_by_id(id.0).one(&self.sql_pool).await?;
        found.ok_or_else(|| Error::Missing(format!("{id:?}")))
    }

    #[cached(key = "team:<team>", tags = ["members"], skip(self.sql_pool), ttl = 60)]
    #[instrument(skip_all, ret, err, fields(team = team.0.as_str()))]
    async fn team(&self, team: &TeamName) -> Result<HashSet<Member>> {
        let query = Members::find().filter(Column::Team.eq(&team.0));
        Ok(query.all(&self.sql_pool).await?.into_iter().collect())
    }

    #[instrument(skip(self), ret, err)]
    #[cached(key = "search:<filter>", tags = ["members"], skip(self.sql_pool), ttl = 60)]
    async fn search(&self, filter: Option<Filter>, _with_teams: bool) -> Result<Vec<Member>> {
        let filter = filter.map_or_else(Condition::all, Condition::from);
        Ok(Members::find().filter(filter).all(&self.sql_pool).await?)
    }

    #[instrument(skip(self), ret, err)]
    #[evict(key = "member:<result>", tags = ["members"])]
    async fn create(&self, name: String) -> Result<MemberId> {
        let row = member::ActiveModel { name: Set(name), ..Default::default() };
        let insert = self.sql_pool.transaction(|transaction| {
            Box::pin(async move { Ok(MemberId(row.insert(transaction).await?.id)) })
        });
        Ok(insert.await?)
    }

    #[evict(key = "member:<request.id>", tags = ["members"])]
    #[instrument(skip(self), err, fields(id = ?request.id))]
    async fn rename(&self, request: Rename) -> Result<()> {
        let update = self
            .sql_pool
            .transaction(|transaction| Box::pin(Self::rename_within(request, transaction)));
        Ok(update.await?)
    }

    #[instrument(skip_all, err)]
    #[evict(key = "member:<id>", tags = ["members"])]
    async fn join(&self, id: MemberId, team: &TeamName) -> Result<()> {
        let team = team.0.clone();
        let row = member::ActiveModel { id: Set(id.0), team: Set(team), ..Default::default() };
        row.update(&self.sql_pool).await?;
        Ok(())
    }
}

impl Backend {
    #[evict(key = "member:<request.id>")]
    async fn rename_within(
        request: Rename,
        transaction: &DatabaseTransaction,
    ) -> std::result::Result<(), DbErr> {
        let row = member::ActiveModel {
            id: Set(request.id.0),
            name: Set(request.name),
            ..Default::default()
        };
        row.update(transaction).await.map(drop)
    }

    #[cached(key = "head-count", shared, ttl = 60)]
    async fn count_within(transaction: &DatabaseTransaction) -> Result<u64> {
        Ok(Members::find().count(transaction).await?)
    }

    #[cached(key = "head-count", shared, ttl = 60)]
    async fn count(db: &impl ConnectionTrait) -> Result<u64> {
        Ok(Members::find().count(db).await?)
    }

    #[put(key = "head-count", ttl = 60)]
    async fn claim_count(_db: &impl ConnectionTrait, count: u64) -> u64 {
        count
    }

    async fn new() -> Self {
        let sql_pool = Database::connect("sqlite::memory:").await.unwrap();
        let schema = "
            CREATE TABLE members (id INTEGER PRIMARY KEY, name TEXT, team TEXT DEFAULT 'blue');
            INSERT INTO members VALUES (1, 'Ada', 'red');";
        sql_pool.execute_unprepared(schema).await.unwrap();
        Self { sql_pool }
    }
}

const ADA: MemberId = MemberId(1);
const NEXT: MemberId = MemberId(2);

#[tokio::test]
async fn reads_through_a_trait_object_are_hits() {
    async fn assert_answers(directory: &dyn Directory) {
        let not_ben = Filter::Not(Filter::Any(vec![Filter::Named("Ben".into())]).into());
        assert_eq!(directory.member(ADA).await.unwrap().name, "Ada");
        assert_eq!(directory.team(&TeamName("red".into())).await.unwrap().len(), 1);
        assert_eq!(directory.search(Some(not_ben), true).await.unwrap().len(), 1);
        let missing = directory.member(NEXT).await.unwrap_err();
        assert_eq!(missing.to_string(), "there is no MemberId(2)");
    }
    with_cache(async {
        let backend = Backend::new().await;
        assert_answers(&backend).await;
        let change = "UPDATE members SET id = 2, name = 'Ben', team = 'blue'";
        backend.sql_pool.execute_unprepared(change).await.unwrap();
        assert_answers(&backend).await;
    })
    .await;
}

#[tokio::test]
async fn writes_evict() {
    with_cache(async {
        let (backend, red) = (Backend::new().await, TeamName("red".into()));
        assert!(backend.member(NEXT).await.is_err());
        assert_eq!(backend.create("Ben".into()).await.unwrap(), NEXT);
        assert_eq!(backend.member(NEXT).await.unwrap().name, "Ben");

        assert_eq!(backend.team(&red).await.unwrap().len(), 1);
        backend.join(NEXT, &red).await.unwrap();
        assert_eq!(backend.team(&red).await.unwrap().len(), 2);

        assert_eq!(backend.member(ADA).await.unwrap().name, "Ada");
        backend.rename(Rename { id: ADA, name: "Augusta".into() }).await.unwrap();
        assert_eq!(backend.member(ADA).await.unwrap().name, "Augusta");
    })
    .await;
}

#[tokio::test]
async fn a_read_in_a_transaction_sees_its_rows_and_stores_none() {
    with_cache(async {
        let backend = Backend::new().await;
        assert_eq!(Backend::count(&backend.sql_pool).await.unwrap(), 1);

        let transaction = backend.sql_pool.begin().await.unwrap();
        Members::delete_many().exec(&transaction).await.unwrap();
        assert_eq!(Backend::count_within(&transaction).await.unwrap(), 0);
        transaction.rollback().await.unwrap();

        assert_eq!(Backend::count(&backend.sql_pool).await.unwrap(), 1);
    })
    .await;
}

#[tokio::test]
async fn a_generic_handle_is_a_pool_or_a_transaction_by_its_type() {
    with_cache(async {
        let backend = Backend::new().await;
        Backend::claim_count(&backend.sql_pool, 40).await;
        assert_eq!(Backend::count(&backend.sql_pool).await.unwrap(), 40);

        let transaction = backend.sql_pool.begin().await.unwrap();
        assert_eq!(Backend::count(&transaction).await.unwrap(), 1);
    })
    .await;
}
