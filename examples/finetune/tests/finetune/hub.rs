//! The tiny model from a hub of the test's own, on this machine.

use crate::program::Folder;
use kerf_examples::testing::run;
use std::{
    fs::{self, File},
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    process::Command,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

const COMMIT: &str = "1111111111111111111111111111111111111111";
const TRAIN: &str = "train text --model some/tiny --context 16 --batch 2 --steps 1 --device cpu --out run";

struct Hub {
    folder: Folder,
    address: String,
    is_limiting: Arc<AtomicBool>,
    requests: Arc<AtomicUsize>,
}

impl Hub {
    fn start() -> Self {
        let (folder, listener) = (Folder::new(), TcpListener::bind("127.0.0.1:0").unwrap());
        let address = format!("http://{}", listener.local_addr().unwrap());
        let hub = Self { address, folder, is_limiting: Arc::default(), requests: Arc::default() };
        let (model, is_limiting, requests) =
            (hub.folder.path("tiny"), hub.is_limiting.clone(), hub.requests.clone());
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let request: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
                let (method, path) = request[0].split_once(' ').unwrap();
                let name = path.split(' ').next().unwrap().rsplit('/').next().unwrap();
                requests.fetch_add(1, Relaxed);
                let (status, body) = match fs::read(model.join(name)) {
                    _ if is_limiting.load(Relaxed) => (429, Vec::new()),
                    Ok(body) => (200, body),
                    Err(_) => (404, Vec::new()),
                };
                let head = format!(
                    "HTTP/1.1 {status} \r\nETag: \"{name}\"\r\nX-Repo-Commit: {COMMIT}\r\nContent-Length: {}\r\n\
                     Connection: close\r\n\r\n",
                    body.len()
                );
                _ = stream.write_all(&[head.as_bytes(), if method == "GET" { &body } else { &[] }].concat());
            }
        });
        hub
    }

    fn command(&self, arguments: &str) -> Command {
        let mut command = self.folder.command(arguments);
        command.env("HF_ENDPOINT", &self.address).env("HF_HUB_CACHE", self.folder.path("cache"));
        command.env("HF_HOME", self.folder.path("home")).env_remove("HF_TOKEN").env("NO_PROXY", "127.0.0.1");
        command
    }
}

#[test]
fn a_cached_model_needs_no_hub_and_a_run_keeps_its_commit() {
    let hub = Hub::start();
    run(&mut hub.command(&format!("{TRAIN} --epochs 1")), true);
    assert!(fs::read_to_string(hub.folder.path("run/run.json")).unwrap().contains(COMMIT));

    hub.is_limiting.store(true, Relaxed);
    let requests = hub.requests.load(Relaxed);
    run(&mut hub.command("generate A --model some/tiny --tokens 2 --device cpu"), true);
    // Another program has fetched a newer `main`.
    fs::write(hub.folder.path("cache/models--some--tiny/refs/main"), COMMIT.replace('1', "2")).unwrap();
    assert!(run(&mut hub.command(&format!("{TRAIN} --epochs 2")), true).out.contains("from epoch 2"));
    run(&mut hub.command("generate A --from run --tokens 2 --device cpu"), true);
    assert_eq!(hub.requests.load(Relaxed), requests);
}

/// The hub's client waits 10 s for the lock.
#[test]
fn it_waits_for_another_process_that_downloads_the_weights() {
    let hub = Hub::start();
    let locks = hub.folder.path("cache/.locks/models--some--tiny");
    fs::create_dir_all(&locks).unwrap();
    let lock = File::create(locks.join("config.json.lock")).unwrap();
    lock.lock().unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| run(&mut hub.command("generate A --model some/tiny --tokens 2 --device cpu"), true));
        std::thread::sleep(Duration::from_secs(13));
        lock.unlock().unwrap();
    });
}
