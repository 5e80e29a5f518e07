//! Carries out one operation of a scenario, as a request handler would, and records it.

use std::convert::Infallible;
use std::pin::pin;
use std::time::Duration;

use futures_util::{FutureExt, stream};
use tokio::time::timeout;

use super::database::{Connection, Executor, Pool, Session, Update};
use super::history::{Caller, Ending, Failure, OpenSpan, ReadMode, WriteRecord, append};
use super::scenario::{Handle, Interruption, Operation, Transaction, Write};
use super::schema::Millis;
use super::service::{self, MEMBERS};
use super::wire::pause;
use crate::format::key::Member;
use crate::protocol::eviction::Target;
use crate::{Cache, refresh, transaction};

/// `other` is the caller of what the task does while its operation is parked.
pub(super) async fn call(
    session: Session,
    operation: Operation,
    interruption: Option<Interruption>,
    other: Caller,
) {
    let mut running = perform(&session, &operation).boxed();
    let Some(interruption) = interruption else { return running.await };
    let (Interruption::Cancel { after }
    | Interruption::Park { after, .. }
    | Interruption::ParkAndRepeat { after }) = interruption;
    if timeout(Duration::from_millis(after), &mut running).await.is_ok() {
        return;
    }
    let recorder = &session.database.recorder;
    recorder.trace(format_args!("{:?}: {interruption:?}", session.caller));
    let park = || {
        recorder.open(
            |history, index| &mut history.parks[index].1,
            |history, span| append(&mut history.parks, (session.caller, span)),
        )
    };
    match interruption {
        Interruption::Cancel { .. } => return,
        Interruption::Park { lasts, .. } => {
            let _parked = park();
            pause(lasts).await;
        }
        Interruption::ParkAndRepeat { .. } => {
            let _parked = park();
            perform(&Session::new(&session.database, other), &operation).boxed().await;
        }
    }
    running.await;
}

/// The results are in the history.
async fn perform(session: &Session, operation: &Operation) {
    let (pool, mut connection) = (Pool(session.clone()), Connection(session.clone()));
    match operation {
        Operation::Read(read, Handle::Pool) => {
            _ = service::read(&pool, read, ReadMode::Pool).boxed().await;
        }
        Operation::Read(read, Handle::Connection) => {
            _ = service::read(&mut connection, read, ReadMode::Connection).boxed().await;
        }
        Operation::Refresh(read) => {
            _ = refresh(service::read(&pool, read, ReadMode::Refresh).boxed()).await;
        }
        Operation::Write(write, Handle::Pool) => lone_write(&pool, *write, None).await,
        Operation::Write(write, Handle::Connection) => {
            lone_write(&mut connection, *write, Some(Ending::Open)).await;
        }
        Operation::Transaction(script) => run_transaction(session, script).boxed().await,
        Operation::Rebuild(query_time) => rebuild(session, *query_time).boxed().await,
    }
}

/// A write outside `transaction(..)`. `ending` replaces the one that its result gives.
async fn lone_write(db: impl Executor, write: Write, ending: Option<Ending>) {
    let session = db.session().clone();
    let record = open_write(&session, write, Some(write.statement.response.after));
    let own_ending = run_write(db, write, record.index).await;
    close_write(&session, record, ending.unwrap_or(own_ending));
}

async fn run_transaction(session: &Session, script: &Transaction) {
    let (mut connection, mut records) = (session.begin(), Vec::new());
    let statements = async {
        for &(write, patience) in &script.writes {
            let written = pin!(async {
                if script.is_wrapped {
                    let index = records.push_mut(open_write(session, write, None)).index;
                    run_write(&mut connection, write, index).await;
                } else {
                    lone_write(&mut connection, write, Some(Ending::Open)).await;
                }
            });
            match patience {
                Some(patience) => _ = timeout(Duration::from_millis(patience), written).await,
                None => written.await,
            }
        }
        for read in &script.reads {
            _ = service::read(&mut connection, read, ReadMode::Transaction).boxed().await;
        }
        pause(script.idles).await;
        connection.0.commit(script.commit).await
    };
    let result = if script.is_wrapped { transaction(statements).await } else { statements.await };
    for record in records {
        close_write(session, record, ending_of(result));
    }
}

async fn rebuild(session: &Session, query_time: Millis) {
    let database = &session.database;
    let _record = database.recorder.open(
        |history, index| &mut history.rebuilds[index],
        |history, span| append(&mut history.rebuilds, span),
    );
    let open = || {
        let ids = stream::iter(database.members().into_iter().map(Ok::<_, Infallible>));
        pause(query_time).map(|()| ids).flatten_stream()
    };
    // A rebuild may fail with Redis, and then leaves the old filter.
    _ = MEMBERS.rebuild(open).await;
}

fn open_write(session: &Session, write: Write, query_time: Option<Millis>) -> OpenSpan {
    session.database.recorder.open(
        |history, index| &mut history.writes[index].span,
        |history, span| {
            let record = WriteRecord {
                caller: session.caller,
                writer: write.writer,
                id: write.id,
                span,
                ending: Ending::Cancelled,
                query_time,
                own_ending: Ending::Cancelled,
                was_queued: false,
                commit: None,
            };
            append(&mut history.writes, record)
        },
    )
}

async fn run_write(
    db: impl Executor,
    Write { writer, id, statement }: Write,
    index: usize,
) -> Ending {
    let recorder = db.session().database.recorder.clone();
    let update = Update { write: index, row: (writer.table(), id), statement };
    let ending = ending_of(service::write(db, writer, update).boxed().await);
    recorder.history().writes[index].own_ending = ending;
    ending
}

#[expect(clippy::needless_pass_by_value, reason = "to drop the record ends the write")]
fn close_write(session: &Session, record: OpenSpan, ending: Ending) {
    let recorder = &session.database.recorder;
    recorder.trace(format_args!("write {} of {:?}: {ending:?}", record.index, session.caller));
    let cache = Cache::current().expect("calls run in a scope");
    let queue = &cache.engine().expect("the cache is not disabled").retry_queue;
    let mut history = recorder.history();
    let write = &mut history.writes[record.index];
    let keys = write.writer.keys(write.id).into_iter().map(Target::Key);
    let insert = MEMBERS.0.update(Member::of(&write.id));
    write.was_queued = queue.has_any(keys.chain([insert]));
    write.ending = ending;
}

fn ending_of(result: Result<(), Failure>) -> Ending {
    result.map_or(Ending::Failed, |()| Ending::Succeeded)
}
