use std::process::Command;

#[test]
fn both_instances_show_each_change() {
    let mut demo = Command::new(env!("CARGO_BIN_EXE_postgres-shop"));
    let output = demo.env_remove("DATABASE_URL").env_remove("REDIS_URL").output().unwrap();
    let printed = String::from_utf8_lossy(&output.stdout);
    println!("{printed}{}", String::from_utf8_lossy(&output.stderr));
    assert!(output.status.success());
    assert_eq!(printed.matches(r#""stock":100}"#).count(), 2);
    assert_eq!(printed.matches(r#""stock":99}"#).count(), 2);
    assert!(printed.contains("Bergen/shops  []"));
    assert!(printed.contains(r#"Bergen/shops  [{"name":"Bakery""#));
}
