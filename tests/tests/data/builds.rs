//! Two builds of one service on one store, as in a rolling deploy.

use cache_runtime::cached;
use cache_tests::{Site, on_every_store};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::Loads;

on_every_store!(
    a_new_field_is_a_miss_in_both_directions,
    a_new_field_that_serde_hides_is_a_miss_in_both_directions,
    a_renamed_type_with_reordered_fields_is_a_hit,
);

/// Two versions of a row. Serde alone would read each as the other.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Old {
    id: Uuid,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct New {
    id: Uuid,
    note: Option<String>,
}

/// Lets two builds take turns at one key. Evaluates to the number of loads in four calls.
///
/// They keep no local copies, so that each call reads what the other build stored.
macro_rules! loads_in_turns {
    ($site:expr, $old:ty, $new:ty) => {{
        #[cached(key = "row:<name>", shared, ttl = 600, local = false)]
        async fn old(db: &Loads, name: &str) -> $old {
            db.of(<$old>::default())
        }
        #[cached(key = "row:<name>", shared, ttl = 600, local = false)]
        async fn new(db: &Loads, name: &str) -> $new {
            db.of(<$new>::default())
        }
        let ((first, second), db) = ($site.pair().await, Loads::default());
        for _ in 0..2 {
            first.scope(old(&db, stringify!($old))).await;
            second.scope(new(&db, stringify!($old))).await;
        }
        db.count()
    }};
}

async fn a_new_field_is_a_miss_in_both_directions(site: &Site) {
    #[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
    struct Page<T> {
        cursor: Uuid,
        rows: [T; 2],
    }
    assert_eq!(loads_in_turns!(site, Old, New), 4);
    assert_eq!(loads_in_turns!(site, Page<Old>, Page<New>), 4);
    assert_eq!(loads_in_turns!(site, (Uuid, Old), (Uuid, New)), 4);
}

async fn a_new_field_that_serde_hides_is_a_miss_in_both_directions(site: &Site) {
    #[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
    struct Flattened<T> {
        #[serde(flatten)]
        row: T,
    }
    #[derive(Clone, PartialEq, Serialize, Deserialize)]
    #[serde(tag = "kind")]
    enum Tagged<T> {
        Row(T),
    }
    /// Nothing is made up for it, so the fingerprint cannot see past it in a tuple.
    #[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
    #[serde(transparent)]
    struct Sku(String);
    impl<T: Default> Default for Tagged<T> {
        fn default() -> Self {
            Self::Row(T::default())
        }
    }
    assert_eq!(loads_in_turns!(site, Flattened<Old>, Flattened<New>), 4);
    assert_eq!(loads_in_turns!(site, Tagged<Old>, Tagged<New>), 4);
    assert_eq!(loads_in_turns!(site, (Sku, Old), (Sku, New)), 4);
}

async fn a_renamed_type_with_reordered_fields_is_a_hit(site: &Site) {
    #[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
    struct Renamed {
        note: Option<Box<str>>,
        id: Uuid,
    }
    assert_eq!(loads_in_turns!(site, New, Renamed), 1);
}
