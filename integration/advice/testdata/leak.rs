#![allow(unused)]
use std::{process::Command, thread, time::Duration};

fn main() {
    for _ in 0..4 {
        let mut child = Command::new("/programs/child").spawn().unwrap();
        child.wait(); // FIX

        let mut killed = Command::new("/programs/child").spawn().unwrap();
        killed.kill();
        killed.wait(); // FIX
    }
    println!("done");
    thread::sleep(Duration::from_secs(3600));
}
