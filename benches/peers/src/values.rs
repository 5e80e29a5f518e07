//! The values that are cached.

use std::sync::{Arc, LazyLock};

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{Id, Version};

pub trait Value: Serialize + DeserializeOwned + Clone + Send + Sync + 'static {
    /// Builds the value from a row, or from `rows` of them with successive ids.
    fn build(row: impl Fn(Id) -> Row, id: Id, rows: u32) -> Self;

    fn identity(&self) -> (Id, Version);
}

/// A row with five strings, about 280 bytes as JSON.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Row {
    pub id: Id,
    pub version: Version,
    name: String,
    address: String,
    city: String,
    image: String,
    hours: String,
    rating: f64,
    price: u32,
    sold: u32,
    open: bool,
}

const WORDS: &str = "Copper Kettle Harbour Willow Granite Lantern Meadow Anchor Juniper Falcon \
    Orchard Saffron Thistle Beacon Cobalt Marble Heron Bramble Compass Ember Fennel Garnet Hazel \
    Indigo Jasmine Kestrel Linden Mulberry Nutmeg Opal Pepper Quince Rowan Sparrow Timber Umber \
    Velvet Walnut Yarrow Zephyr Almond Birch Cedar Dahlia Elder Fjord Ginger Holly Ivory Jetty \
    Kiln Lagoon Maple Nectar Olive Pebble Quarry Raven Sorrel Tulip Upland Violet Wharf Yew";
const TRADES: [&str; 6] = ["Tea House", "Bakery", "Book Shop", "Noodle Bar", "Grocer", "Workshop"];
const CITIES: [&str; 6] = ["Wellington", "Auckland", "Christchurch", "Dunedin", "Napier", "Nelson"];

/// The rows differ as real ones do. Copies of one row would compress far too well.
static SAMPLES: LazyLock<Vec<Row>> = LazyLock::new(|| {
    let mut rng = StdRng::seed_from_u64(7);
    let words: Vec<&str> = WORDS.split_whitespace().collect();
    (0..4096).map(|_| Row::draw(&mut rng, &words)).collect()
});

impl Row {
    pub(crate) fn sample(id: Id, version: Version) -> Self {
        Self { id, version, ..SAMPLES[id as usize % SAMPLES.len()].clone() }
    }

    fn draw(rng: &mut StdRng, words: &[&str]) -> Self {
        let [first, second, street, suburb, trade, city] =
            [words, words, words, words, &TRADES, &CITIES]
                .map(|choices| choices[rng.random_range(..choices.len())]);
        let (opens, closes) = (rng.random_range(6..11), rng.random_range(16..24));
        Self {
            id: 0,
            version: 0,
            name: format!("The {first} {second} {trade}"),
            address: format!("{} {street} Street, {suburb} Heights", rng.random_range(1..400)),
            city: city.into(),
            image: format!(
                "https://images.example.com/shops/{:016x}/front.jpg",
                rng.random::<u64>()
            ),
            hours: format!("Mon-Sat {opens:02}:00-{closes}:00"),
            rating: f64::from(rng.random_range(10..=50)) / 10.0,
            price: rng.random_range(500..9000),
            sold: rng.random_range(0..100_000),
            open: rng.random(),
        }
    }
}

/// Sixteen bytes, none of them on the heap.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Counter {
    id: Id,
    sold: u32,
    version: Version,
}

impl Value for Row {
    fn build(row: impl Fn(Id) -> Row, id: Id, _: u32) -> Self {
        row(id)
    }

    #[inline]
    fn identity(&self) -> (Id, Version) {
        (self.id, self.version)
    }
}

impl Value for Arc<Row> {
    fn build(row: impl Fn(Id) -> Row, id: Id, _: u32) -> Self {
        Self::new(row(id))
    }

    #[inline]
    fn identity(&self) -> (Id, Version) {
        Row::identity(self)
    }
}

impl Value for Counter {
    fn build(row: impl Fn(Id) -> Row, id: Id, _: u32) -> Self {
        let Row { sold, version, .. } = row(id);
        Self { id, sold, version }
    }

    #[inline]
    fn identity(&self) -> (Id, Version) {
        (self.id, self.version)
    }
}

impl Value for Vec<Row> {
    fn build(row: impl Fn(Id) -> Row, id: Id, rows: u32) -> Self {
        (id..id + rows).map(row).collect()
    }

    #[inline]
    fn identity(&self) -> (Id, Version) {
        self[0].identity()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_have_the_sizes_that_the_tables_state() {
        let rows: Vec<Row> = (5000..6000).map(|id| Row::sample(id, 0)).collect();
        let mean = serde_json::to_vec(&rows).unwrap().len() / rows.len();
        assert!((270..290).contains(&mean), "{mean}");
        assert_eq!(size_of::<Counter>(), 16);
    }
}
