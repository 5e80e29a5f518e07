//! The values that are cached.

use std::sync::Arc;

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

impl Row {
    pub(crate) fn sample() -> Self {
        Self {
            id: 0,
            version: 0,
            name: "The Copper Kettle Tea House".into(),
            address: "118 Harbour Street, second floor".into(),
            city: "Wellington".into(),
            image: "https://images.example.com/shops/copper-kettle/front-window.jpg".into(),
            hours: "Mon-Sat 08:00-22:00".into(),
            rating: 4.7,
            price: 1850,
            sold: 42_150,
            open: true,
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
        let row = Row { id: 5000, ..Row::sample() };
        assert_eq!(serde_json::to_vec(&row).unwrap().len(), 280);
        assert_eq!(size_of::<Counter>(), 16);
    }
}
