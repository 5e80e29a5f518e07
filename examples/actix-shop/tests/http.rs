const APP: &str = env!("CARGO_BIN_EXE_actix-shop");

#[test]
fn on_redis() {
    shop_scenario::on_redis(APP);
}

#[test]
fn in_memory() {
    shop_scenario::in_memory(APP);
}

#[test]
fn storefront() {
    shop_scenario::storefront(APP);
}
