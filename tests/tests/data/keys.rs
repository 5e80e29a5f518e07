//! What placeholders become, and which calls share an entry.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};

use cache_runtime::{cached, evict, key, put};
use cache_tests::{Site, on_every_store, on_redis};
use chrono::NaiveDate;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde::Serialize;
use serde::de::DeserializeOwned;
use uuid::Uuid;

use crate::Loads;

on_every_store!(
    different_arguments_never_share_an_entry,
    arguments_that_print_alike_never_get_each_others_values,
    batches_and_puts_keep_arguments_that_print_alike_apart,
    a_write_reaches_the_entry_through_any_form_of_the_id,
    equal_sets_and_maps_share_an_entry_but_lists_keep_their_order,
    instantiations_never_read_each_others_values,
    a_placeholder_that_cannot_be_rendered_runs_uncached,
);
on_redis!(simple_parts_are_readable_in_redis, secrets_and_long_parts_are_hashed);

#[derive(Clone, Copy, Serialize)]
struct ShopId(u32);

#[cached(key = "search:<city>:<term>", ttl = 600)]
async fn search(db: &Loads, city: Option<&str>, term: &str) -> (Option<String>, String) {
    db.of((city.map(str::to_owned), term.to_owned()))
}

async fn different_arguments_never_share_an_entry(site: &Site) {
    const PIECES: [&str; 9] = ["", ":", "%", "%3A", "%none", "None", "a", "{a}", "\n"];
    let mut random = StdRng::seed_from_u64(7);
    let mut text = || match random.random_range(0..10) {
        0 => (0..60).map(|_| random.random::<char>()).collect(),
        pieces => (0..pieces % 3).map(|_| *PIECES.choose(&mut random).unwrap()).collect::<String>(),
    };
    let mut arguments = HashSet::new();
    for _ in 0..300 {
        arguments.extend([(Some(text()), text()), (None, text())]);
    }

    let (cache, db) = (site.cache().await, Loads::default());
    for expected in arguments.iter().chain(&arguments) {
        let found = cache.scope(search(&db, expected.0.as_deref(), &expected.1));
        assert_eq!(&found.await, expected);
    }
    assert_eq!(db.count() as usize, arguments.len());
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(untagged)]
enum Handle {
    Id(u32),
    Flag(bool),
    Slug(&'static str),
    Letter(char),
}

async fn arguments_that_print_alike_never_get_each_others_values(site: &Site) {
    #[cached(key = "pair:<a>:<b>", ttl = 600)]
    async fn pair(a: Handle, b: Handle) -> String {
        format!("{a:?} {b:?}")
    }

    #[derive(Debug, Serialize)]
    #[serde(untagged)]
    enum Amount {
        Whole(u32),
        Real(f64),
        Text(&'static str),
    }

    #[cached(key = "amount:<amount>", ttl = 600)]
    async fn amount(amount: &Amount) -> String {
        format!("{amount:?}")
    }

    let (here, there) = site.pair().await;
    let alike = [
        [Handle::Id(7), Handle::Slug("7")],
        [Handle::Id(7), Handle::Letter('7')],
        [Handle::Flag(true), Handle::Slug("true")],
    ];
    for [x, y] in alike {
        for (a, b) in [(x, x), (x, y), (y, x), (y, y), (x, x)] {
            for cache in [&here, &here, &there] {
                assert_eq!(cache.scope(pair(a, b)).await, format!("{a:?} {b:?}"));
            }
        }
    }
    for asked in [Amount::Whole(7), Amount::Real(7.0), Amount::Text("7"), Amount::Real(7.0)] {
        assert_eq!(here.scope(amount(&asked)).await, format!("{asked:?}"));
    }
}

async fn batches_and_puts_keep_arguments_that_print_alike_apart(site: &Site) {
    #[cached(key = "name:<handle>", each(handle in handles), ttl = 600)]
    async fn names(handles: &[Handle]) -> HashMap<Handle, String> {
        handles.iter().map(|handle| (*handle, format!("{handle:?}"))).collect()
    }

    #[put(key = "name:<handle>", ttl = 600)]
    async fn rename(handle: Handle) -> String {
        "renamed".to_owned()
    }

    let (cache, [id, slug]) = (site.cache().await, [Handle::Id(7), Handle::Slug("7")]);
    for handles in [[id, slug], [slug, id], [id, slug]] {
        let found = cache.scope(names(&handles)).await;
        assert_eq!([&found[&id], &found[&slug]], ["Id(7)", r#"Slug("7")"#]);
    }
    cache.scope(rename(slug)).await;
    assert_eq!(cache.scope(names(&[slug])).await[&slug], "renamed");
    assert_eq!(cache.scope(names(&[id])).await[&id], "Id(7)");
}

async fn a_write_reaches_the_entry_through_any_form_of_the_id(site: &Site) {
    struct Shop {
        id: ShopId,
    }
    #[cached(key = "outlet:<id>", ttl = 600)]
    async fn shop(db: &Loads, id: i64) -> u32 {
        db.next()
    }
    #[evict(key = "outlet:<shop.id>")]
    async fn save(shop: &Shop) {}

    let ((reader, writer), db) = (site.pair().await, Loads::default());
    let read = || reader.scope(shop(&db, 7));
    assert_eq!((read().await, read().await), (1, 1));

    writer.scope(save(&Shop { id: ShopId(7) })).await;
    assert_eq!(read().await, 2);

    let id = Some("7");
    writer.evict(key!("outlet:<id>")).await.unwrap();
    assert_eq!(read().await, 3);

    writer.evict("outlet:7").await.unwrap();
    assert_eq!(read().await, 4);
}

async fn equal_sets_and_maps_share_an_entry_but_lists_keep_their_order(site: &Site) {
    #[derive(Serialize)]
    struct Filter {
        cities: HashSet<u32>,
        limits: HashMap<u32, u32>,
        sort_by: Vec<&'static str>,
    }
    #[cached(key = "shops:<filter>", ttl = 600)]
    async fn shops(db: &Loads, filter: Filter) -> u32 {
        db.next()
    }
    let filter =
        |sort_by| Filter { cities: (0..40).collect(), limits: (0..40).zip(1..).collect(), sort_by };

    let (cache, db) = (site.cache().await, Loads::default());
    let load = |sort_by| cache.scope(shops(&db, filter(sort_by)));
    assert_eq!(load(vec!["name", "age"]).await, 1);
    assert_eq!(load(vec!["name", "age"]).await, 1);
    assert_eq!(load(vec!["age", "name"]).await, 2);
}

async fn instantiations_never_read_each_others_values(site: &Site) {
    trait Table {
        const ROWS: u32;
    }
    impl Table for u8 {
        const ROWS: u32 = 8;
    }
    impl Table for u16 {
        const ROWS: u32 = 16;
    }
    #[cached(key = "rows", ttl = 600)]
    async fn rows<T: Table>() -> u32 {
        T::ROWS
    }
    #[cached(key = "default", ttl = 600)]
    async fn default<T>() -> T
    where
        T: Default + Clone + PartialEq + Serialize + DeserializeOwned + Send + Sync + 'static,
    {
        T::default()
    }

    let cache = site.cache().await;
    for _ in 0..2 {
        assert_eq!(cache.scope(rows::<u8>()).await, 8);
        assert_eq!(cache.scope(rows::<u16>()).await, 16);
        assert_eq!(cache.scope(default::<u8>()).await, 0);
        assert_eq!(cache.scope(default::<Option<u8>>()).await, None);
    }
}

async fn a_placeholder_that_cannot_be_rendered_runs_uncached(site: &Site) {
    #[cached(key = "cell:<id>", ttl = 600)]
    async fn load(db: &Loads, id: &RefCell<u32>) -> u32 {
        db.next()
    }
    let (cache, db, id) = (site.cache().await, Loads::default(), RefCell::new(7));
    // A cell that is borrowed for writing fails to serialize.
    std::mem::forget(id.borrow_mut());

    assert_eq!(cache.scope(load(&db, &id)).await, 1);
    assert_eq!(cache.scope(load(&db, &id)).await, 2);
}

async fn simple_parts_are_readable_in_redis(site: &Site) {
    #[cached(key = "sales:<shop>:<till>:<day>:<note>", ttl = 600)]
    async fn sales(shop: ShopId, till: Uuid, day: NaiveDate, note: &str) -> u32 {
        1
    }
    let day = NaiveDate::from_ymd_opt(2024, 2, 29).unwrap();
    let call = sales(ShopId(7), Uuid::max(), day, "50% {é}:");
    site.cache().await.scope(call).await;

    let key = "sales:7:ffffffff-ffff-ffff-ffff-ffffffffffff:2024-02-29:50%25 %7Bé%7D%3A";
    assert_eq!(site.query::<u32>("EXISTS", key, &[]), 1);
}

async fn secrets_and_long_parts_are_hashed(site: &Site) {
    #[cached(key = "session:<token:hash>:<page>", ttl = 600)]
    async fn session(token: &str, page: &str) -> u32 {
        1
    }
    let (token, page) = ("hunter2", "x".repeat(100_000));
    site.cache().await.scope(session(token, &page)).await;

    let key = key!("session:<token:hash>:<page>").to_string();
    assert_eq!(site.query::<u32>("EXISTS", &key, &[]), 1);
    assert!(!key.contains(token) && key.len() < 150, "{key}");
}
