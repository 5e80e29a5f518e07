//! The model database, and the handles through which the service reaches it.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::history::{Caller, Commit, Failure, LoadRecord, OpenSpan, Recorder, append};
use super::scenario::{Response, ResponseKind, Statement};
use super::schema::{Id, Row, Table, Template};
use super::wire::pause;

/// The payload of a panic that the scenario asks for.
pub(super) struct PlannedPanic;

pub(super) struct Database {
    /// Those of the rows that have been written.
    versions: Mutex<BTreeMap<(Table, Id), u32>>,
    pub(super) recorder: Recorder,
}

/// One task's use of the database.
#[derive(Clone)]
pub(super) struct Session {
    pub(super) database: Arc<Database>,
    pub(super) caller: Caller,
    /// The changes of the open transaction, if there is one.
    uncommitted: Option<Arc<Mutex<Vec<Update>>>>,
}

/// The cache tells these two apart by their names.
#[derive(Clone)]
pub(super) struct Pool(pub(super) Session);
pub(super) struct Connection(pub(super) Session);

pub(super) trait Executor: Send + Sync {
    fn session(&self) -> &Session;
}

impl Executor for &Pool {
    fn session(&self) -> &Session {
        &self.0
    }
}

impl Executor for &mut Connection {
    fn session(&self) -> &Session {
        &self.0
    }
}

/// What the body of a read does.
#[derive(Clone, Copy)]
pub(super) struct Query {
    /// The index of the read's record.
    pub(super) read: usize,
    pub(super) response: Response,
}

/// What the body of a write does.
#[derive(Clone, Copy)]
pub(super) struct Update {
    /// The index of the write's record.
    pub(super) write: usize,
    pub(super) row: (Table, Id),
    pub(super) statement: Statement,
}

impl Database {
    pub(super) fn new(recorder: Recorder) -> Self {
        Self { versions: Mutex::default(), recorder }
    }

    pub(super) fn members(&self) -> Vec<Id> {
        let versions = self.versions.lock();
        versions.keys().filter(|(table, _)| *table == Table::Members).map(|(_, id)| *id).collect()
    }

    fn version(&self, row: (Table, Id)) -> u32 {
        self.versions.lock().get(&row).copied().unwrap_or(u32::from(row.0 != Table::Members))
    }

    /// Returns the version of the last row.
    fn commit(&self, updates: &[Update], follows_error: bool) -> u32 {
        let commit = |_, &Update { write, row, .. }: &Update| {
            // A member is inserted once, and never changes.
            let old = self.version(row);
            if row.0 == Table::Members && old > 0 {
                return old;
            }
            self.versions.lock().insert(row, old + 1);
            let commit = Commit { at: self.recorder.now(), version: old + 1, follows_error };
            self.recorder.history().writes[write].commit = Some(commit);
            self.recorder.trace(format_args!("write {write} commits {row:?} at {}", old + 1));
            old + 1
        };
        updates.iter().fold(0, commit)
    }

    /// The commit is a task of its own, which goes on when the caller hangs up.
    async fn execute(
        self: &Arc<Self>,
        updates: Vec<Update>,
        Statement { commits_after, response }: Statement,
    ) -> Result<u32, Failure> {
        let database = self.clone();
        let commit = tokio::spawn(async move {
            let (after, fails) = (commits_after?, response.kind != ResponseKind::Success);
            pause(after).await;
            Some(database.commit(&updates, fails && after >= response.after))
        });
        respond(response, None).await?;
        Ok(commit.await.expect("a commit does not panic").unwrap_or_default())
    }
}

impl Session {
    pub(super) fn new(database: &Arc<Database>, caller: Caller) -> Self {
        Self { database: database.clone(), caller, uncommitted: None }
    }

    pub(super) fn begin(&self) -> Connection {
        Connection(Self { uncommitted: Some(Arc::default()), ..self.clone() })
    }

    pub(super) async fn commit(&self, statement: Statement) -> Result<(), Failure> {
        let updates = self.uncommitted.iter().flat_map(|updates| updates.lock().clone()).collect();
        self.database.execute(updates, statement).await.map(drop)
    }

    /// The rows as they are when the query begins, which is the worst case for a cache. For `verify`
    /// the worst is to see a write that began after the hit, so there they are as it ends.
    pub(super) async fn select(
        &self,
        template: Template,
        ids: &[Id],
        query: Query,
    ) -> Result<Vec<Row>, Failure> {
        let rows = || {
            let rows = ids.iter().map(|id| self.row((template.table(), *id)));
            rows.filter(|row| row.version > 0).collect()
        };
        let at_first = self.load(template, ids, query, std::future::ready(Ok(rows()))).await?;
        Ok(if self.database.recorder.history().verify > 0.0 { rows() } else { at_first })
    }

    /// A body that takes its rows from `source`, and then spends its own time on them.
    pub(super) async fn load(
        &self,
        template: Template,
        ids: &[Id],
        Query { read, response }: Query,
        source: impl Future<Output = Result<Vec<Row>, Failure>>,
    ) -> Result<Vec<Row>, Failure> {
        let load = self.open_load(Some(read), template, ids, response);
        let rows = source.await?;
        respond(response, Some(read)).await?;
        Ok(self.close_load(&load, rows))
    }

    pub(super) async fn update(&self, update: Update) -> Result<Row, Failure> {
        let Some(uncommitted) = &self.uncommitted else {
            let version = self.database.execute(vec![update], update.statement).await?;
            return Ok(Row { version, ..self.row(update.row) });
        };
        uncommitted.lock().push(update);
        respond(update.statement.response, None).await?;
        Ok(self.row(update.row))
    }

    /// An update whose row may be stored under `template`.
    pub(super) async fn update_returning(
        &self,
        template: Template,
        update: Update,
    ) -> Result<Option<Row>, Failure> {
        let load = self.open_load(None, template, &[update.row.1], update.statement.response);
        let row = self.update(update).await?;
        Ok(self.close_load(&load, vec![row]).pop())
    }

    fn row(&self, row: (Table, Id)) -> Row {
        let mut uncommitted = self.uncommitted.iter();
        let is_changed = uncommitted.any(|updates| updates.lock().iter().any(|it| it.row == row));
        let version = self.database.version(row) + u32::from(is_changed);
        Row { id: row.1, version, is_committed: !is_changed, load: 0 }
    }

    fn open_load(
        &self,
        read: Option<usize>,
        template: Template,
        ids: &[Id],
        response: Response,
    ) -> OpenSpan {
        let (ids, query_time, recorder) = (ids.to_vec(), response.after, &self.database.recorder);
        recorder.trace(format_args!("{:?} loads {template:?} {ids:?}", self.caller));
        recorder.open(
            |history, index| &mut history.loads[index].span,
            |history, span| {
                let load = LoadRecord { read, template, ids, span, query_time, rows: None };
                append(&mut history.loads, load)
            },
        )
    }

    fn close_load(&self, load: &OpenSpan, mut rows: Vec<Row>) -> Vec<Row> {
        let mut history = self.database.recorder.history();
        // To `verify`, this number would make every load differ from the last.
        for row in rows.iter_mut().filter(|_| history.verify == 0.0) {
            row.load = load.index;
        }
        history.loads[load.index].rows = Some(rows.clone());
        rows
    }
}

async fn respond(Response { after, kind }: Response, read: Option<usize>) -> Result<(), Failure> {
    pause(after).await;
    match kind {
        ResponseKind::Success => Ok(()),
        ResponseKind::Error => Err(Failure { read }),
        // Unlike `panic!`, this prints nothing.
        ResponseKind::Panic => std::panic::resume_unwind(Box::new(PlannedPanic)),
    }
}
