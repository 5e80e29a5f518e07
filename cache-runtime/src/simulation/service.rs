//! The simulated service's data layer, written as a user would write it.

use std::marker::PhantomData;
use std::rc::Rc;
use std::time::Duration;

use super::database::{Executor, Pool, Query, Session, Update};
use super::history::{Failure, ReadMode, ReadRecord, append};
use super::scenario::{Read, Response};
use super::schema::{FILTER, Id, LONG_TTL, Row, SHORT_TTL, Template, Writer, group_of};
use crate::{Bloom, Cache, cached, depends_on, evict, key, put};

pub(super) static MEMBERS: Bloom = Bloom::new(FILTER, 16, 0.01);

const LONG: Duration = Duration::from_millis(LONG_TTL);
const SHORT: Duration = Duration::from_millis(SHORT_TTL);

type One = Result<Option<Row>, Failure>;
type Many = Result<Vec<Row>, Failure>;

/// Calls the cached function that `read` names, and records the call.
pub(super) async fn read(db: impl Executor, read: &Read, mode: ReadMode) -> Many {
    let session = db.session().clone();
    let pool = &Pool(session.clone());
    let call = async |query| {
        let &[id] = &read.ids[..] else {
            return match read.template {
                Template::Plain => plain_batch(pool, &read.ids, query).await,
                Template::Tagged => tagged_batch(pool, &read.ids, query).await,
                Template::Background => background_batch(pool, &read.ids, query).await,
                Template::Owned => owned_batch(pool, &read.ids, query).await,
                Template::Member => member_batch(pool, &read.ids, query).await,
                template => panic!("{template:?} has no batch form"),
            };
        };
        let row = match read.template {
            Template::Plain => plain(db, id, query).await,
            Template::Tagged => tagged(db, id, query).await,
            Template::Background => background(pool, id, query).await,
            Template::Inline => inline(pool, id, query).await,
            Template::Fallback => fallback(pool, id, query).await,
            Template::Remote => remote(pool, id, query).await,
            Template::Base => base(pool, id, query).await,
            Template::Derived => derived(pool, id, query).await,
            Template::Part => part(pool, id, query).await,
            Template::Whole => whole(pool, id, query).await,
            Template::Owned => owned(pool, id, query).await,
            Template::Private => private(pool, id, query).await,
            Template::OldBuild => deployed(pool, id, query, (Template::OldBuild, 1)).await,
            Template::NewBuild => deployed(pool, id, query, (Template::NewBuild, 2)).await,
            Template::Member => member(pool, id, query).await,
        };
        row.map(Vec::from_iter)
    };
    recorded(&session, read, mode, call).await
}

/// Calls the annotated function that `writer` names.
pub(super) async fn write(
    db: impl Executor,
    writer: Writer,
    update: Update,
) -> Result<(), Failure> {
    let id = update.row.1;
    match writer {
        Writer::EvictPlain => evict_plain(db, id, update).await.map(drop),
        Writer::PutPlain => put_plain(db, id, update).await.map(drop),
        Writer::EvictByHand => evict_by_hand(db, id, update).await,
        Writer::ClearByHand => clear_by_hand(db, id, update).await,
        Writer::EvictGroup => evict_group(db, id, update).await.map(drop),
        Writer::PutTagged => put_tagged(db, id, update).await.map(drop),
        Writer::EvictExpiring => evict_expiring(db, id, update).await.map(drop),
        Writer::PutExpiring => put_expiring(db, id, update).await.map(drop),
        Writer::EvictNested => evict_nested(db, id, update).await.map(drop),
        Writer::EvictNestedUnawaited => {
            evict_nested_unawaited(db, id, update).await.map(drop).map_err(|error| error.0)
        }
        Writer::EvictFamily => evict_family(db, id, update).await.map(drop),
        Writer::EvictOwner => evict_owner(db, id, update).await.map(drop),
        Writer::EvictDeployed => evict_deployed(db, id, update).await.map(drop),
        Writer::Insert => insert(db, id, update).await.map(drop),
        Writer::InsertReturning => insert_returning(db, update).await.map(drop),
    }
}

async fn recorded<F: Future<Output = Many>>(
    Session { database, caller, .. }: &Session,
    Read { template, ids, response }: &Read,
    mode: ReadMode,
    call: impl FnOnce(Query) -> F,
) -> Many {
    let record = database.recorder.open(
        |history, index| &mut history.reads[index].span,
        |history, span| {
            let (caller, template, ids) = (*caller, *template, ids.clone());
            let read = ReadRecord { caller, template, ids, mode, span, result: None };
            append(&mut history.reads, read)
        },
    );
    let result = call(Query { read: record.index, response: *response }).await;
    database.recorder.trace(format_args!("{caller:?} gets {template:?} {result:?}"));
    database.recorder.history().reads[record.index].result = Some(result.clone());
    result
}

async fn select(db: impl Executor, template: Template, id: Id, query: Query) -> One {
    Ok(db.session().select(template, &[id], query).await?.pop())
}

/// The body of `outer`, which is built on the cached function `inner`.
async fn build_on<F: Future<Output = One>>(
    Pool(session): &Pool,
    (outer, inner): (Template, Template),
    id: Id,
    query: Query,
    call: impl FnOnce(Query) -> F,
) -> One {
    let mode = session.database.recorder.history().reads[query.read].mode;
    let read =
        Read { template: inner, ids: vec![id], response: Response::success(query.response.after) };
    let rows = recorded(session, &read, mode, async |query| call(query).await.map(Vec::from_iter));
    Ok(session.load(outer, &[id], query, rows).await?.pop())
}

#[cached(key = "plain:<id>", ttl = LONG, skip(query))]
async fn plain(db: impl Executor, id: Id, query: Query) -> One {
    select(db, Template::Plain, id, query).await
}

#[cached(key = "plain:<id>", each(id in ids, by = |row| row.id), ttl = LONG, skip(query))]
async fn plain_batch(db: &Pool, ids: &[Id], query: Query) -> Result<Vec<Row>, Failure> {
    db.0.select(Template::Plain, ids, query).await
}

#[evict(key = "plain:<id>")]
async fn evict_plain(db: impl Executor, id: Id, update: Update) -> Result<Row, Failure> {
    db.session().update(update).await
}

#[put(key = "plain:<id>", ttl = LONG)]
async fn put_plain(db: impl Executor, id: Id, update: Update) -> One {
    db.session().update_returning(Template::Plain, update).await
}

async fn evict_by_hand(db: impl Executor, id: Id, update: Update) -> Result<(), Failure> {
    db.session().update(update).await?;
    // An eviction that Redis does not confirm is queued, as that of an annotated write is.
    _ = Cache::current().expect("calls run in a scope").evict(key!("plain:<id>")).await;
    Ok(())
}

async fn clear_by_hand(db: impl Executor, id: Id, update: Update) -> Result<(), Failure> {
    db.session().update(update).await?;
    let cache = Cache::current().expect("calls run in a scope");
    _ = if id == 1 { cache.clear().await } else { cache.clear_template("plain:<row>").await };
    Ok(())
}

#[cached(key = "tagged:<id>", tags = ["group:<group>"], with(group = group_of(id)), ttl = LONG,
         skip(query))]
async fn tagged(db: impl Executor, id: Id, query: Query) -> One {
    select(db, Template::Tagged, id, query).await
}

#[cached(key = "tagged:<id>", each(id in ids, by = |row| row.id), tags = ["group:<group>"],
         with(group = group_of(*id)), ttl = LONG, skip(query))]
async fn tagged_batch(db: &Pool, ids: &[Id], query: Query) -> Result<Vec<Row>, Failure> {
    db.0.select(Template::Tagged, ids, query).await
}

#[evict(tags = ["group:<group>"], with(group = group_of(id)))]
async fn evict_group(db: impl Executor, id: Id, update: Update) -> Result<Row, Failure> {
    db.session().update(update).await
}

#[put(key = "tagged:<id>", tags = ["group:<group>"], with(group = group_of(id)), ttl = LONG)]
async fn put_tagged(db: impl Executor, id: Id, update: Update) -> One {
    db.session().update_returning(Template::Tagged, update).await
}

#[cached(key = "background:<id>", strategy = "logical", ttl = SHORT, stale = LONG, skip(query))]
async fn background(db: &Pool, id: Id, query: Query) -> One {
    select(db, Template::Background, id, query).await
}

#[cached(key = "background:<id>", each(id in ids, by = |row| row.id), strategy = "logical",
         ttl = SHORT, stale = LONG, skip(query))]
async fn background_batch(db: &Pool, ids: &[Id], query: Query) -> Result<Vec<Row>, Failure> {
    db.0.select(Template::Background, ids, query).await
}

#[cached(key = "inline:<id>", tags = ["expiring:<id>"], strategy = "logical", refresh = "inline",
         ttl = SHORT, stale = LONG, skip(query))]
async fn inline(db: &Pool, id: Id, query: Query) -> One {
    select(db, Template::Inline, id, query).await
}

#[cached(key = "fallback:<id>", tags = ["expiring:<id>"], stale_if = |_| true, ttl = SHORT,
         stale = LONG, skip(query))]
async fn fallback(db: &Pool, id: Id, query: Query) -> One {
    select(db, Template::Fallback, id, query).await
}

#[cached(key = "remote:<id>", local = false, ttl = SHORT, skip(query))]
async fn remote(db: &Pool, id: Id, query: Query) -> One {
    select(db, Template::Remote, id, query).await
}

#[evict(key = "background:<id>", key = "remote:<id>", tags = ["expiring:<id>"])]
async fn evict_expiring(db: impl Executor, id: Id, update: Update) -> Result<Row, Failure> {
    db.session().update(update).await
}

#[evict(key = "remote:<id>", tags = ["expiring:<id>"])]
#[put(key = "background:<id>", strategy = "logical", ttl = SHORT, stale = LONG)]
async fn put_expiring(db: impl Executor, id: Id, update: Update) -> One {
    db.session().update_returning(Template::Background, update).await
}

#[cached(key = "base:<id>", ttl = LONG, skip(query))]
async fn base(db: &Pool, id: Id, query: Query) -> One {
    select(db, Template::Base, id, query).await
}

#[cached(key = "derived:<id>", ttl = LONG, skip(query))]
async fn derived(db: &Pool, id: Id, query: Query) -> One {
    build_on(db, (Template::Derived, Template::Base), id, query, |query| base(db, id, query)).await
}

#[evict(key = "base:<id>")]
async fn evict_nested(db: impl Executor, id: Id, update: Update) -> Result<Row, Failure> {
    db.session().update(update).await
}

struct NotSend(Failure, PhantomData<Rc<()>>);

#[evict(key = "base:<id>", key = "derived:<id>")]
async fn evict_nested_unawaited(db: impl Executor, id: Id, update: Update) -> Result<Row, NotSend> {
    db.session().update(update).await.map_err(|failure| NotSend(failure, PhantomData))
}

#[cached(key = "part:<id>", tags = ["family:<id>"], ttl = LONG, skip(query))]
async fn part(db: &Pool, id: Id, query: Query) -> One {
    select(db, Template::Part, id, query).await
}

#[cached(key = "whole:<id>", tags = ["family:<id>"], ttl = LONG, skip(query))]
async fn whole(db: &Pool, id: Id, query: Query) -> One {
    build_on(db, (Template::Whole, Template::Part), id, query, |query| part(db, id, query)).await
}

#[evict(tags = ["family:<id>"])]
async fn evict_family(db: impl Executor, id: Id, update: Update) -> Result<Row, Failure> {
    db.session().update(update).await
}

#[cached(key = "owned:<id>", tags = ["owner:<owner>"], with(owner = group_of(result.id)), ttl = LONG,
         skip(query))]
async fn owned(db: &Pool, id: Id, query: Query) -> One {
    select(db, Template::Owned, id, query).await
}

#[cached(key = "owned:<id>", each(id in ids, by = |row| row.id), tags = ["owner:<owner>"],
         with(owner = group_of(result.id)), ttl = LONG, skip(query))]
async fn owned_batch(db: &Pool, ids: &[Id], query: Query) -> Result<Vec<Row>, Failure> {
    db.0.select(Template::Owned, ids, query).await
}

#[cached(key = "private:<id>", remote = false, ttl = LONG, skip(query))]
async fn private(db: &Pool, id: Id, query: Query) -> One {
    let row = select(db, Template::Private, id, query).await;
    depends_on(key!("owner:<owner>", owner = group_of(id)));
    row
}

#[evict(tags = ["owner:<owner>"], with(owner = group_of(id)))]
async fn evict_owner(db: impl Executor, id: Id, update: Update) -> Result<Row, Failure> {
    db.session().update(update).await
}

async fn deployed(db: &Pool, id: Id, query: Query, (build, version): (Template, u64)) -> One {
    let cache = Cache::current().expect("calls run in a scope");
    let entry = cache.entry(key!("deployed:<id>"), LONG).version(version);
    entry.or_load(|| select(db, build, id, query)).await
}

#[evict(key = "deployed:<id>")]
async fn evict_deployed(db: impl Executor, id: Id, update: Update) -> Result<Row, Failure> {
    db.session().update(update).await
}

/// No absence is stored, so only the filter can hide a member.
#[cached(key = "member:<id>", bloom = MEMBERS, ttl = LONG, empty_ttl = 0, skip(query))]
async fn member(db: &Pool, id: Id, query: Query) -> One {
    select(db, Template::Member, id, query).await
}

#[cached(key = "member:<id>", each(id in ids, by = |row| row.id), bloom = MEMBERS, ttl = LONG,
         empty_ttl = 0, skip(query))]
async fn member_batch(db: &Pool, ids: &[Id], query: Query) -> Result<Vec<Row>, Failure> {
    db.0.select(Template::Member, ids, query).await
}

#[evict(key = "member:<id>", bloom = MEMBERS)]
async fn insert(db: impl Executor, id: Id, update: Update) -> Result<Row, Failure> {
    db.session().update(update).await
}

#[evict(key = "member:<result.id>", bloom = MEMBERS)]
async fn insert_returning(db: impl Executor, update: Update) -> Result<Row, Failure> {
    db.session().update(update).await
}
