//! Tells from the names of their types what a function's handles are.
//!
//! The drivers share no trait, and a macro sees neither through an alias nor into a generic
//! parameter or a field. `type_name` does.

use std::any::type_name;

use super::generics::split_arguments;
use super::input::Kind;
use crate::call::Access;

/// Types that lend what their last argument is.
const WRAPPERS: [&str; 14] = [
    "Arc",
    "Box",
    "Data",
    "Extension",
    "Mutex",
    "MutexGuard",
    "Option",
    "OwnedMutexGuard",
    "Pin",
    "Rc",
    "RefCell",
    "RefMut",
    "RwLock",
    "State",
];

/// Drivers whose transaction counts inside any type, as in `Repo<DatabaseTransaction>`.
const DRIVERS: [&str; 4] = ["deadpool_postgres", "sea_orm", "sqlx_core", "tokio_postgres"];

/// Collects a function's handles.
#[derive(Default)]
pub struct Handles {
    read: Access,
    write: Access,
}

impl Handles {
    /// `may_be_open` says that the signature allows for a connection whose transaction outlives
    /// the call: the handle is `&mut` or generic.
    pub fn add<T: ?Sized, K: Kind>(&mut self, _handle: &T, _: K, may_be_open: bool) {
        if !K::IS_DATA {
            let (read, write) = access(type_name::<T>(), may_be_open);
            (self.read, self.write) = (self.read.max(read), self.write.max(write));
        }
    }

    pub(super) fn of_read(add: impl FnOnce(&mut Self)) -> Access {
        Self::collect(add).read
    }

    /// `autocommit` vouches for a connection, but a transaction stays one.
    pub fn of_write(autocommit: bool, add: impl FnOnce(&mut Self)) -> Access {
        match Self::collect(add).write {
            Access::Connection if autocommit => Access::Pool,
            access => access,
        }
    }

    fn collect(add: impl FnOnce(&mut Self)) -> Self {
        let mut handles = Self::default();
        add(&mut handles);
        handles
    }
}

/// The access of a read and of a write. They differ for a connection that is shared or owned: it
/// is missing from its pool, but no caller can commit on it later.
fn access(name: &str, may_be_open: bool) -> (Access, Access) {
    let (path, is_exclusive) = innermost(name);
    let (krate, own) = (path.split("::").next().unwrap_or(path), last_segment(path));
    let is_pool = own.ends_with("Pool") || (krate, own) == ("sea_orm", "DatabaseConnection");
    let is_connection =
        !is_pool && (own.ends_with("Connection") || (krate, own) == ("deadpool", "Object"));

    if own.ends_with("Sender") {
        (Access::Pool, Access::Pool)
    } else if is_transaction(own) || holds_transaction(name) {
        (Access::Transaction, Access::Transaction)
    } else if is_pool && !is_exclusive {
        // A real pool needs no `&mut`. One that does may be an enum of a pool and a connection.
        (Access::Pool, Access::Pool)
    } else if may_be_open || (is_connection && is_exclusive) {
        (Access::Connection, Access::Connection)
    } else if is_connection {
        (Access::Connection, Access::Pool)
    } else {
        (Access::Pool, Access::Pool)
    }
}

/// The path of the type behind all references and wrappers, and whether a reference is `&mut`.
fn innermost(mut name: &str) -> (&str, bool) {
    let mut is_exclusive = false;
    loop {
        name = name.trim_start_matches('&');
        if let Some(referent) = name.strip_prefix("mut ") {
            (name, is_exclusive) = (referent, true);
            continue;
        }
        let (path, arguments) = split_arguments(name);
        match arguments.last() {
            Some(inner) if WRAPPERS.contains(&last_segment(path)) => name = inner,
            _ => return (path, is_exclusive),
        }
    }
}

fn last_segment(path: &str) -> &str {
    path.rsplit("::").next().unwrap_or(path)
}

fn is_transaction(name: &str) -> bool {
    ["Transaction", "Tx", "Txn"].iter().any(|ending| name.ends_with(ending))
}

fn holds_transaction(name: &str) -> bool {
    let mut paths = name.split(|c: char| !(c.is_alphanumeric() || matches!(c, '_' | ':')));
    paths.any(|path| {
        let is_of_driver = path.split_once("::").is_some_and(|(krate, _)| DRIVERS.contains(&krate));
        is_of_driver && is_transaction(last_segment(path))
    })
}

#[cfg(test)]
mod tests {
    use super::Access::{Connection, Pool, Transaction};
    use super::access;

    #[test]
    fn a_generic_handle_is_what_its_type_says() {
        let cases = [
            ("&sqlx_core::pool::Pool<sqlx_postgres::database::Postgres>", Pool),
            ("&sea_orm::database::db_connection::DatabaseConnection", Pool),
            ("&alloc::sync::Arc<bb8::api::Pool<app::Manager<app::PgConnection>>>", Pool),
            ("deadpool::managed::Pool<app::Manager, deadpool::managed::Object<app::M>>", Pool),
            ("tokio::sync::mpsc::bounded::Sender<app::Transaction>", Pool),
            ("&mut sqlx_postgres::connection::PgConnection", Connection),
            ("&mut sqlx_core::pool::connection::PoolConnection<app::Postgres>", Connection),
            ("&mut app::DbPool<'_>", Connection),
            ("&app::Repo<app::BankTransaction>", Connection),
            ("&mut sqlx_core::transaction::Transaction<'_, app::Postgres>", Transaction),
            ("&app::Repo<&sea_orm::database::transaction::DatabaseTransaction>", Transaction),
            (
                "alloc::sync::Arc<tokio::sync::mutex::Mutex<core::option::Option<a::Tx>>>",
                Transaction,
            ),
        ];
        for (name, expected) in cases {
            assert_eq!(access(name, true), (expected, expected), "{name}");
        }
    }

    #[test]
    fn a_connection_commits_later_only_if_it_is_lent_exclusively() {
        assert_eq!(access("&deadpool::managed::Object<app::Manager>", false), (Connection, Pool));
        assert_eq!(access("&mut app::PgConnection", false), (Connection, Connection));
        assert_eq!(access("&mut app::Form", false), (Pool, Pool));
    }
}
