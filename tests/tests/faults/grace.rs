//! `outage_grace`: existing copies spare the database for a while.

use std::time::Duration;

use cache_runtime::{Cache, Mode, cached};
use cache_tests::shops::{LONG, listed_shop, save_shop, shop, shops, until_local};
use cache_tests::{Db, Found, connected, eventually, patient};
use tokio::time::sleep;

use crate::scene::{Scene, assert_current};

const BRIEF: Duration = Duration::from_millis(300);

#[cached(key = "brief:<id>", ttl = BRIEF)]
async fn brief_shop(db: &Db, id: u64) -> Found {
    db.load(id).await
}

#[tokio::test]
async fn copies_are_served_during_the_outage_and_dropped_after_it() {
    let scene = Scene::with(patient().outage_grace(LONG)).await;
    let Scene { db, here, there, .. } = &scene;
    until_local(here, || shop(db, 1)).await;
    let old = db.row(1);
    scene.cut_off().await;
    there.scope(save_shop(db, 1)).await.unwrap();
    assert_eq!(here.scope(shop(db, 1)).await, Ok(old));
    here.scope(shops(db, &[1, 2])).await.unwrap();
    assert_eq!(db.queries(), [[1], [2]]);

    scene.proxy.restore();
    connected(here.clone()).await;
    assert_current(here, db, 1).await;
}

#[tokio::test]
async fn copies_are_served_while_a_silent_link_is_given_up() {
    let Scene { db, here, proxy, .. } = &Scene::with(Cache::builder().outage_grace(LONG)).await;
    until_local(here, || shop(db, 1)).await;
    let loads = db.loads.count();
    proxy.go_silent();
    eventually(async || {
        let is_given_up = here.stats().mode == Mode::Unavailable;
        assert_current(here, db, 1).await;
        is_given_up
    })
    .await;
    assert_eq!(db.loads.count(), loads);
}

#[tokio::test]
async fn the_grace_ends() {
    let scene = Scene::with(patient().outage_grace(BRIEF)).await;
    until_local(&scene.here, || shop(scene.db, 1)).await;
    scene.cut_off().await;
    scene.db.commit(1);
    sleep(2 * BRIEF).await;
    assert_current(&scene.here, scene.db, 1).await;
}

#[tokio::test]
async fn a_copy_still_expires() {
    let scene = Scene::with(patient().outage_grace(LONG)).await;
    let Scene { db, here, .. } = &scene;
    until_local(here, || brief_shop(db, 1)).await;
    scene.cut_off().await;
    db.commit(1);
    sleep(2 * BRIEF).await;
    assert_eq!(here.scope(brief_shop(db, 1)).await, Ok(db.row(1)));
}

#[tokio::test]
async fn a_process_still_sees_its_own_writes() {
    let scene = Scene::with(patient().outage_grace(LONG)).await;
    let Scene { db, here, .. } = &scene;
    until_local(here, || shop(db, 1)).await;
    until_local(here, || listed_shop(db, 1)).await;
    scene.cut_off().await;
    here.scope(save_shop(db, 1)).await.unwrap();
    here.evict_tag("city:0").await.unwrap_err();
    assert_current(here, db, 1).await;
    assert_eq!(here.scope(listed_shop(db, 1)).await, Ok(db.row(1)));
}
