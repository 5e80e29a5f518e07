//! Clearing entries, and switching the cache off, for a template or for everything.

use super::Cache;
use crate::base::error::Error;
use crate::format::generations::{Generations, MOST_TEMPLATES, Selection};
use crate::format::key::Pattern;
use crate::protocol::eviction::Target;

impl Cache {
    /// Evicts every entry, at the cost of one key. Bloom filters stay.
    ///
    /// The entries stay in Redis until they expire or are replaced, but no call gets them.
    ///
    /// # Errors
    /// As [`evict`](Self::evict).
    pub async fn clear(&self) -> Result<(), Error> {
        self.clone().apply(vec![Target::Clear(Selection::All)]).await
    }

    /// Evicts every entry whose key, or one of whose tags, fits a template. The names of the
    /// placeholders do not matter.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), cache_runtime::Error> {
    /// # let cache = cache_runtime::Cache::memory();
    /// cache.clear_template("shop:<id>").await?; // Evicts `shop:7`, and not `shop:7:owner`.
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// If the text is no template, and otherwise as [`evict`](Self::evict).
    pub async fn clear_template(&self, template: &str) -> Result<(), Error> {
        self.clone().apply(vec![Target::Clear(select(template)?)]).await
    }

    /// Switches the cache off. Once this returns, cached calls run their bodies in every process.
    /// Writes still evict.
    ///
    /// # Errors
    /// If Redis has not confirmed it. It is then not tried again.
    pub async fn off(&self) -> Result<(), Error> {
        self.switch_off(Selection::All).await
    }

    /// Switches the cache off for the entries that [`clear_template`](Self::clear_template) would evict.
    ///
    /// # Errors
    /// If the text is no template, if 256 templates are off already, and otherwise as [`off`](Self::off).
    pub async fn off_template(&self, template: &str) -> Result<(), Error> {
        self.switch_off(select(template)?).await
    }

    /// Switches the cache on again, and every template too. It starts empty.
    ///
    /// # Errors
    /// As [`off`](Self::off).
    pub async fn on(&self) -> Result<(), Error> {
        self.switch_on(Selection::All).await
    }

    /// Undoes [`off_template`](Self::off_template). The template starts empty.
    ///
    /// # Errors
    /// If the text is no template, and otherwise as [`off`](Self::off).
    pub async fn on_template(&self, template: &str) -> Result<(), Error> {
        self.switch_on(select(template)?).await
    }

    async fn switch_off(&self, selection: Selection) -> Result<(), Error> {
        let Some(engine) = self.engine() else { return Ok(()) };
        let had_room = engine.fleet.change(|generations| generations.switch_off(&selection)).await;
        let too_many = || Error::Template(format!("{MOST_TEMPLATES} templates are off already"));
        had_room.map_err(Error::Unavailable)?.then_some(()).ok_or_else(too_many)
    }

    async fn switch_on(&self, selection: Selection) -> Result<(), Error> {
        let Some(engine) = self.engine() else { return Ok(()) };
        let switch = |generations: &mut Generations| generations.switch_on(&selection);
        engine.fleet.change(switch).await.map_err(Error::Unavailable)
    }
}

fn select(template: &str) -> Result<Selection, Error> {
    let pattern = Pattern::of_template(template.trim());
    pattern.map(Selection::Template).map_err(|error| Error::Template(error.to_string()))
}
