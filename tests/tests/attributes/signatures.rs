//! Functions as people write them.

use std::cell::Cell;
use std::error::Error;
use std::num::ParseIntError;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;

use cache_runtime::{cached, evict};
use serde::{Deserialize, Serialize};

use crate::fixtures::{Db, Shop, tests};

type Parsed<T> = Result<T, ParseIntError>;

/// Neither `Clone` nor `Debug` nor `Send`.
struct Opaque(Rc<ParseIntError>);

#[cached(key = "alias:<text>", ttl = 30)]
async fn through_alias(db: &Db, text: &str) -> Parsed<Shop> {
    Ok(db.shop(text.parse()?).await)
}

#[cached(key = "anyhow:<text>", ttl = 30)]
async fn through_anyhow(db: &Db, text: &str) -> anyhow::Result<Shop> {
    db.query().await;
    anyhow::ensure!(!text.is_empty(), "no text");
    let id = text.parse()?;
    Ok(Shop { id, revision: 0 })
}

#[cached(key = "boxed:<text>", ttl = 30)]
async fn boxed_error(db: &Db, text: &str) -> Result<Shop, Box<dyn Error>> {
    if text.is_empty() {
        return Err(Box::new(std::fmt::Error));
    }
    let id = text.parse()?;
    Ok(db.shop(id).await)
}

#[cached(key = "opaque:<text>", ttl = 30)]
async fn opaque_error(db: &Db, text: &str) -> Result<Shop, Opaque> {
    let id = text.parse().map_err(|error| Opaque(Rc::new(error)))?;
    Ok(db.shop(id).await)
}

#[cached(key = "unnamed:<text>", ttl = 30)]
async fn unnamed_error(db: &Db, text: &str) -> Result<Shop, impl Error + use<>> {
    Ok::<_, ParseIntError>(db.shop(text.parse()?).await)
}

#[cached(key = "borrowed:<text>", ttl = 30)]
async fn borrowed_error<'a>(db: &Db, text: &'a str) -> Result<Shop, &'a str> {
    Ok(db.shop(text.parse().map_err(|_| text)?).await)
}

#[cached(key = "optional:<text>", ttl = 30)]
async fn optional(db: &Db, text: &str) -> Option<Arc<Shop>> {
    db.query().await;
    let id = text.parse().ok()?;
    Some(Arc::new(Shop { id, revision: 0 }))
}

#[cached(key = "unit", ttl = 30)]
async fn unit(db: &Db) {
    db.query().await;
}

mod lookalike {
    #[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
    pub struct Result<T, E>(pub T, pub E);
}

#[cached(key = "lookalike", ttl = 30)]
async fn not_a_result(db: &Db) -> lookalike::Result<u32, bool> {
    lookalike::Result(db.query().await, true)
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct OnlyDebug(u32);

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct OnlyEq(u32);

#[cached(key = "only-debug", ttl = 30)]
async fn only_debug(db: &Db) -> OnlyDebug {
    OnlyDebug(db.query().await)
}

#[cached(key = "only-eq", ttl = 30)]
async fn only_eq(db: &Db) -> OnlyEq {
    OnlyEq(db.query().await)
}

#[cached(key = "nan", ttl = 30)]
async fn nan(db: &Db) -> f64 {
    db.query().await;
    f64::NAN
}

#[derive(Clone)]
struct Repo {
    db: Db,
    tenant: u8,
}

impl Repo {
    #[cached(key = "<self.tenant>:shared", ttl = 30)]
    async fn shared(&self) -> (u8, u32) {
        (self.tenant, self.db.query().await)
    }

    #[cached(key = "<self.tenant>:exclusive", ttl = 30)]
    async fn exclusive(&mut self) -> u32 {
        self.tenant = self.tenant.min(9);
        self.db.query().await
    }

    #[cached(key = "<self.tenant>:owned", ttl = 30)]
    async fn owned(self) -> (u8, u32) {
        let Self { db, tenant } = self;
        (tenant, db.query().await)
    }

    #[cached(key = "<self.tenant>:changed", skip(self), ttl = 30)]
    async fn changed(mut self) -> (u8, u32) {
        self.tenant += 1;
        self.shared().await
    }

    #[cached(key = "counted", ttl = 30)]
    async fn counted(self: Arc<Self>) -> u32 {
        self.db.query().await
    }

    #[cached(key = "boxed", ttl = 30)]
    async fn boxed(self: Box<Self>) -> u32 {
        self.db.query().await
    }

    #[cached(key = "pinned", ttl = 30)]
    async fn pinned(self: Pin<&mut Self>) -> u32 {
        self.db.query().await
    }

    #[cached(key = "associated", ttl = 30)]
    async fn associated(repo: &Self) -> u32 {
        repo.db.query().await
    }
}

struct Page {
    number: u32,
    size: u32,
}

#[cached(key = "patterns:<name>:<number>:<size>:<x>", ttl = 30)]
async fn patterns(
    (db, _): (&Db, u8),
    mut name: String,
    Page { number, size }: Page,
    &(x, _): &(u8, u8),
    _: bool,
    _trace: &str,
) -> String {
    db.query().await;
    name.push('!');
    format!("{name} {number} {size} {x}")
}

#[cached(key = "names:<key>:<__key>:<__form>:<__call>:<result>:<type>", ttl = 30)]
async fn names(db: &Db, key: u8, __key: u8, __form: u8, __call: u8, result: u8, r#type: u8) -> u8 {
    db.query().await;
    key + __key + __form + __call + result + r#type
}

#[cached(key = "shadowed:<page.number>", ttl = 30)]
async fn shadowed(db: &Db, page: &Page) -> u32 {
    db.query().await;
    let sizes = [Page { number: 0, size: 2 }].map(|page| page.size);
    let page = Page { number: page.number, size: sizes[0] };
    page.number * page.size
}

#[cached(key = "unsendable:<id>", skip(seen), ttl = 30)]
async fn unsendable(db: &Db, id: i64, seen: Rc<Cell<i64>>) -> Shop {
    let shop = db.shop(id).await;
    seen.set(id);
    shop
}

macro_rules! finder {
    ($name:ident($argument:ident: $ty:ty) -> $output:ty, $key:literal, $ttl:expr) => {
        #[cached(key = $key, ttl = $ttl)]
        async fn $name(db: &Db, $argument: $ty, offset: i64) -> $output {
            Ok(db.shop($argument.parse::<i64>()? + offset).await)
        }
    };
}

finder!(generated(text: &str) -> Parsed<Shop>, "generated:<text>:<offset>", "5m");

macro_rules! counter {
    (#[$attribute:meta] $name:ident) => {
        #[$attribute]
        async fn $name(db: &Db) -> u32 {
            db.query().await
        }
    };
}

counter!(
    #[cached(key = "passed:1", ttl = 30)]
    passed_read
);
counter!(
    #[evict(key = "passed:<previous>", with(previous = result - 1))]
    passed_write
);

/// Documentation, visibility and lint levels stay, or this module would not compile.
#[deny(missing_docs, non_snake_case, unused_variables)]
pub mod kept {
    use super::{Db, cached, evict};

    /// Before.
    #[cached(key = "kept", ttl = 30)]
    #[expect(non_snake_case, unused_variables)]
    pub(super) async fn Loud(db: &Db) -> u32 {
        const STEP: u32 = 1;
        let unused = ();
        db.query().await * STEP
    }

    #[rustfmt::skip]
    #[evict(key = "kept")]
    pub(super) async fn one_line() -> bool { true }
}

tests! {
    async fn a_result_is_known_by_its_type(db) {
        db.assert_cached(async || through_alias(db, "7").await.unwrap()).await;
        db.assert_cached(async || through_anyhow(db, "7").await.unwrap()).await;
        db.assert_cached(async || boxed_error(db, "7").await.unwrap()).await;
        db.assert_cached(async || opaque_error(db, "7").await.ok().unwrap()).await;
        db.assert_cached(async || unnamed_error(db, "7").await.unwrap()).await;
        db.assert_cached(async || borrowed_error(db, "7").await.unwrap()).await;
        db.assert_cached(async || not_a_result(db).await).await;
    }

    async fn errors_come_back_as_they_are_and_are_not_cached(db) {
        let expected = "x".parse::<i64>().unwrap_err();
        assert_eq!(through_alias(db, "x").await, Err(expected.clone()));
        assert_eq!(*opaque_error(db, "x").await.unwrap_err().0, expected);
        assert_eq!(borrowed_error(db, "x").await, Err("x"));
        assert!(boxed_error(db, "").await.unwrap_err().is::<std::fmt::Error>());
        for attempt in 1..=2 {
            assert_eq!(through_anyhow(db, "").await.unwrap_err().to_string(), "no text");
            assert_eq!(db.queries(), attempt);
        }
    }

    async fn plain_values_are_cached(db) {
        assert!(db.assert_cached(async || optional(db, "7").await).await.is_some());
        assert!(db.assert_cached(async || optional(db, "x").await).await.is_none());
        db.assert_cached(async || unit(db).await).await;
    }

    async fn a_value_needs_only_one_of_partial_eq_and_debug(db) {
        db.assert_cached(async || only_debug(db).await.0).await;
        db.assert_cached(async || only_eq(db).await.0).await;
        assert!(db.assert_cached(async || nan(db).await.is_nan()).await);
    }

    async fn every_receiver_works(db) {
        let repo = |tenant| Repo { db: db.clone(), tenant };
        db.assert_cached(async || repo(1).shared().await).await;
        db.assert_cached(async || repo(2).shared().await).await;
        db.assert_cached(async || repo(1).exclusive().await).await;
        db.assert_cached(async || repo(1).owned().await).await;
        assert_eq!(db.assert_cached(async || repo(3).changed().await).await.0, 4);
        db.assert_cached(async || Arc::new(repo(1)).counted().await).await;
        db.assert_cached(async || Box::new(repo(1)).boxed().await).await;
        db.assert_cached(async || Pin::new(&mut repo(1)).pinned().await).await;
        db.assert_cached(async || Repo::associated(&repo(1)).await).await;
    }

    async fn arguments_can_be_mutable_or_destructured(db) {
        let page = || Page { number: 1, size: 2 };
        let call = async || patterns((db, 0), "a".to_owned(), page(), &(3, 0), true, "").await;
        assert_eq!(db.assert_cached(call).await, "a! 1 2 3");
    }

    async fn arguments_can_have_any_name(db) {
        assert_eq!(db.assert_cached(async || names(db, 1, 2, 4, 8, 16, 32).await).await, 63);
    }

    async fn a_local_that_shadows_an_argument_is_not_an_input(db) {
        let page = Page { number: 3, size: 9 };
        assert_eq!(db.assert_cached(async || shadowed(db, &page).await).await, 6);
    }

    async fn a_body_need_not_be_send(db) {
        let seen = Rc::new(Cell::new(0));
        db.assert_cached(async || unsendable(db, 7, seen.clone()).await).await;
        assert_eq!(seen.get(), 7);
    }

    async fn a_declarative_macro_can_write_the_function(db) {
        assert_eq!(db.assert_cached(async || generated(db, "7", 1).await.unwrap()).await.id, 8);
    }

    async fn a_declarative_macro_can_be_given_the_attribute(db) {
        assert_eq!(db.assert_cached(async || passed_read(db).await).await, 1);
        passed_write(db).await;
        assert_eq!(passed_read(db).await, 3);
    }

    async fn other_attributes_stay(db) {
        db.assert_cached(async || kept::Loud(db).await).await;
        assert!(kept::one_line().await);
        db.assert_cached(async || kept::Loud(db).await).await;
    }
}
