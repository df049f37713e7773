"""Web servers that send no lengths, deny what is absent, lie behind proxies, or care how a path is escaped."""

import gzip
import pickle
import shutil
import socket
import ssl
import subprocess
import threading
from functools import partial
from pathlib import Path

import pytest

import datamodules as dm
from datamodules.storage.locations import Locations
from datamodules.storage.patterns import matches
from tests.remote.scripted import VERSION, Scripted, stored
from tests.vision.shards import jpeg

TABLE = b"x,y\n" + b"".join(b"%d.5,%d\n" % (n, n % 2) for n in range(40))


@pytest.fixture
def server():
    with Scripted(lambda request: stored(request, TABLE)) as running:
        yield running


def path_of(url, **options):
    return Locations(options, Path("cache")).path(url)


def chunked(content, headers):
    return 200, headers | {"Transfer-Encoding": "chunked"}, [b"%x\r\n%b\r\n" % (len(content), content), b"0\r\n\r\n"]


ANSWERS = {
    "chunked": lambda request: chunked(TABLE, VERSION),
    "no version": lambda request: chunked(TABLE, {}),
    "ends by closing": lambda request: (200, {"Connection": "close"}, [TABLE]),
    "gzip": lambda request: (200, VERSION | {"Content-Encoding": "gzip"}, gzip.compress(TABLE)),
    "chunked gzip": lambda request: chunked(gzip.compress(TABLE), {"Content-Encoding": "gzip"}),
    "no length for HEAD": lambda request: stored(request, TABLE if request.command == "GET" else b""),
    **{
        f"{status} for HEAD": lambda request, status=status: (
            stored(request, TABLE) if request.command == "GET" else (status, {}, b"")
        )
        for status in (403, 404, 405, 500)
    },
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", ANSWERS)
def test_a_file_is_read_however_it_is_sent(kind, server):
    server.answer = ANSWERS[kind]
    path = path_of(f"{server.url}/a.csv")
    assert path.read_bytes() == TABLE
    assert pickle.loads(pickle.dumps(path)).span(5, 20).fetch() == TABLE[5:20]
    assert not path.store.has_changed(path.key)


def test_a_download_without_a_length_is_kept_until_it_changes(server):
    server.answer = ANSWERS["chunked"]
    first = path_of(f"{server.url}/a.csv").stat()
    server.paths.clear()
    assert path_of(f"{server.url}/a.csv").stat() == first
    assert len(server.paths) == 2  # Only for the headers.
    server.answer = lambda request: chunked(TABLE[::-1], {"ETag": '"2"'})
    assert path_of(f"{server.url}/a.csv").read_bytes() == TABLE[::-1]


def test_a_file_that_is_only_labelled_as_compressed_stays_as_it_is(server):
    server.answer = ANSWERS["gzip"]
    assert gzip.decompress(path_of(f"{server.url}/a.csv.gz").read_bytes()) == TABLE


@pytest.mark.parametrize("kind", ["chunked", "ends by closing"])
def test_a_download_that_is_cut_is_not_taken_for_the_file(kind, server):
    def answer(request):
        status, headers, parts = ANSWERS[kind](request)
        is_cut = len(server.paths) == 3
        return status, headers | {"Connection": "close"}, [parts[0][:50]] if is_cut else parts

    server.answer = answer
    assert path_of(f"{server.url}/a.csv").read_bytes() == TABLE
    assert len(server.paths) > 3


def test_an_empty_file_is_found(server):
    server.answer = lambda request: stored(request, b"")
    assert path_of(f"{server.url}/a.csv").read_bytes() == b""


@pytest.mark.parametrize(
    "spelled",
    [
        *("refs%2Fconvert%2fparquet/a.csv", "a+b%2Bc%20d.csv", "%7Ea~%41.csv", "a//b.csv", "%E9%C3%A9.csv"),
        *("https%3A%2F%2Fhost/a.csv", "a%252Fb.csv", "a=1,b:2@c.csv", "a.csv?sig=a%2fb+c%3D&d=%7E"),
    ],
)
def test_an_address_is_asked_for_as_it_was_given(spelled, server):
    assert path_of(f"{server.url}/{spelled}").read_bytes() == TABLE
    assert set(server.paths) == {f"/{spelled}"}


def test_so_is_what_is_made_from_one(server):
    locations = Locations(None, Path("cache"))
    matches(locations.path(f"{server.url}/a%2Fb-{{9..10}}%2Fc+d.tar"))
    locations.path(f"{server.url}/a%2Fb.idx").with_suffix(".bin").stat()
    locations.path(f"{server.url}/a/b.bin").stat()
    (locations.path(f"{server.url}/x/../a%2Fb/") / "c+d/50% é.jpg").stat()
    locations.path(f"{server.url}/50% é.jpg").stat()
    assert sorted(server.paths[:2]) == ["/a%2Fb-10%2Fc+d.tar", "/a%2Fb-9%2Fc+d.tar"]
    assert server.paths[2:] == ["/a%2Fb.bin", "/a/b.bin", "/a%2Fb/c%2Bd/50%25%20%C3%A9.jpg", "/50%25%20%C3%A9.jpg"]


def test_so_is_an_address_in_a_table(server):
    files = {f"/o/{name}": jpeg(n) for n, name in enumerate(["a%2F1.jpg", "b+2.jpg", "c%2B3.jpg", "d%204.jpg"])}
    server.answer = lambda request: stored(request, files[request.path]) if request.path in files else (404, {}, b"")
    Path("a.csv").write_text("image,label\n" + "".join(f"{server.url}{name},{n % 2}\n" for n, name in enumerate(files)))
    data = dm.ImageTableDataModule(path=Path("a.csv").absolute(), data_dir=f"{server.url}/o", image_size=8, val_split=0)
    assert sum(len(labels) for _, labels in data.train_dataloader()) == 4


def test_403_means_absent_only_while_the_server_says_so_of_any_name_and_serves_others(server):
    def answer(request):
        return stored(request, TABLE) if request.path in served else (statuses.get(request.path, other), {}, b"")

    server.answer, served, statuses, other = answer, ["/data/meta"], {}, 403
    folder = path_of(f"{server.url}/data")
    assert (folder / "meta").exists()
    assert not (folder / "chunks/0").exists()
    with pytest.raises(dm.StoreError, match="access is denied"):
        (folder / "../other/0").exists()
    served.clear()  # As when a login expires.
    with pytest.raises(dm.StoreError, match="access is denied"):
        (folder / "chunks/1").exists()
    served, statuses, other = ["/data/meta"], {"/data/secret": 403}, 404
    with pytest.raises(dm.StoreError, match="access is denied"):
        (folder / "secret").exists()


def test_signed_urls_share_one_connection(server):
    locations = Locations(None, Path("cache"))
    assert {locations.path(f"{server.url}/{n}?signature={n}").span().fetch() for n in range(20)} == {TABLE}
    assert len(server.ports) == 1


def test_a_connection_that_the_server_has_closed_is_no_fault(server):
    server.answer = lambda request: setattr(request, "close_connection", True) or stored(request, TABLE)
    assert path_of(f"{server.url}/a.csv", max_wait=0).read_bytes() == TABLE


def test_a_redirect_takes_other_headers_along_but_no_login_or_query(server):
    with Scripted(lambda request: (302, {"Location": f"{server.url}/b%2fc"}, b"moved")) as first:
        headers = {"authorization": "Bearer a", "cookie": "b", "X-Own": "c"}
        assert path_of(f"{first.url}/a?sig=secret", headers=headers).read_bytes() == TABLE
    assert set(server.paths) == {"/b%2fc"}
    assert {name for heard in server.heard for name in heard} == {
        "Host",
        "Accept",
        "Accept-Encoding",
        "User-Agent",
        "X-Own",
    }


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"headers": {"X-Key": "secret\nline"}}, "a header is malformed"),
        ({"client_options": {"colour": "red"}}, "colour"),
    ],
)
def test_a_wrong_setting_is_named(options, message, server):
    with pytest.raises(dm.OptionError, match=message) as raised:
        path_of(f"{server.url}/a.csv", **options).stat()
    assert "secret" not in str(raised.value)


def test_the_environments_proxy_is_used(server, monkeypatch):
    with Scripted() as target:
        monkeypatch.setenv("http_proxy", server.url.replace("//", "//me:word@"))
        monkeypatch.setenv("no_proxy", "")
        monkeypatch.delenv("NO_PROXY", raising=False)
        assert path_of(f"{target.url}/a.csv").read_bytes() == TABLE
    assert set(server.paths) == {f"{target.url}/a.csv"}
    assert server.heard[0]["Proxy-Authorization"] == "Basic bWU6d29yZA=="


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")
@pytest.mark.parametrize("proxy", [None, "http", "https"])
def test_tls_is_verified_also_through_a_proxy(proxy, monkeypatch):
    def tunnel(request):
        def forward(source, target):
            while block := source.recv(1 << 16):
                target.sendall(block)

        tunnels.append(request.path)
        request.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        with socket.create_connection(("127.0.0.1", secure.server_port)) as onward:
            threading.Thread(target=forward, args=(onward, request.connection), daemon=True).start()
            forward(request.connection, onward)

    made = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(f"openssl req -x509 {made} -keyout key -out cert".split(), check=True, capture_output=True)
    (context := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain("cert", "key")
    secure, between, tunnels = Scripted(lambda request: stored(request, TABLE)), Scripted(), []
    monkeypatch.setattr(between.RequestHandlerClass, "do_CONNECT", tunnel, raising=False)
    for one in [secure, between][: 1 + (proxy == "https")]:
        one.socket = context.wrap_socket(one.socket, server_side=True)
    settings = {"proxy_url": between.url.replace("http", proxy)} if proxy else {}
    opened = partial(path_of, f"{secure.url.replace('http', 'https')}/a.csv", max_wait=0)
    with secure, between:
        trusting = settings | {"root_certificate": Path("cert").read_text()}
        assert opened(client_options=trusting).read_bytes() == TABLE
        assert tunnels == [f"127.0.0.1:{secure.server_port}"] * bool(proxy)
        with pytest.raises(dm.StoreError, match="its certificate is not trusted"):
            opened(client_options=settings).stat()
