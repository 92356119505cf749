//! What a guest must not learn of the user's, or leave on the host.

use kernbed_fixtures::{output, sh};

use crate::project::Project;
use crate::{GENERIC, scratch, script};

const STORES: &str = r#"mkdir -p home/.ssh home/.config/gh home/.cargo home/dotfiles home/work/.git
    cd home; for file in .ssh/key .ssh/known_hosts .config/gh/hosts.yml .cargo/credentials.toml dotfiles/netrc cloud.json; do
        echo "secret of $file" > $file
    done
    ln -s dotfiles/netrc .netrc; echo plain > .cargo/config.toml
    mkdir -p work/.git/modules/a/b work/inner/.git
    echo 'extraheader = AUTHORIZATION: basic secret' | tee work/.git/config work/.git/modules/a/b/config work/inner/.git/config > .gitconfig"#;

fn shares() -> [[&'static str; 3]; 2] {
    [["-k", "apt:6.12", "--share=virtiofs"], ["-k", GENERIC, "--share=9p"]]
}

#[test]
fn root_in_the_guest_finds_no_store_and_no_token_over_either_share() {
    // It looks under the guest's own mounts, and moves what it may.
    let steps = r#"mkdir /tmp/again; mount --bind / /tmp/again
        cd; echo "listed: $(ls -d *s wor* | xargs)"; mv .cargo moved; mv .ssh open || :; ln moved/credentials.toml linked || :; rm -f cloud.json
        cat moved/config.toml; env; grep -rs secret . "/tmp/again$HOME" || :
        cat .ssh/key .netrc moved/credentials.toml .config/gh/hosts.yml work/.git/config /tmp/again/proc/self/environ || :"#;
    for share in shares() {
        let dir = scratch();
        sh(&dir, STORES, &[]);
        let (home, cache) = (dir.path().join("home"), kernbed_fixtures::fetch(GENERIC).1);
        let mut command = script(&[&share[..], &["--rw=.."]].concat(), &steps.replace("secret", "secre[t]"));
        command.current_dir(home.join("work")).env("HOME", &home).env("KERNBED_CACHE", cache.root());
        command.env("GITHUB_TOKEN", "secret").env("GOOGLE_APPLICATION_CREDENTIALS", home.join("cloud.json"));
        output(command.env("CI", "true"))
            .exits(0)
            .says("plain\n")
            .says("CI=true")
            .says("listed: dotfiles work\n")
            .omits("secret");
        assert_eq!(sh(&home, "cat .ssh/key cloud.json", &[]), "secret of .ssh/key\nsecret of cloud.json\n");
    }
}

#[test]
fn what_is_exposed_comes_in_alone_and_a_suites_variables_always_do() {
    let project = Project::new(
        "vm.expose = [\"~/.ssh/known_hosts\"]\n[suites.s]\nkind = \"command\"\nenv = { API_TOKEN = \"of the suite\" }\n\
         flags = [\"--show-output\"]\ncommand = [\"sh\", \"-c\", \"cat ~/.ssh/* ~/.netrc; echo $API_TOKEN, $A_TOKEN, $B_TOKEN.\"]\n",
    );
    sh(project.path(), STORES, &[]);
    let mut gate = project.command("gate -k apt:6.12 --expose A_TOKEN --expose home/.netrc");
    gate.env("HOME", project.path().join("home"))
        .env("KERNBED_CACHE", kernbed_fixtures::fetch(GENERIC).1.root());
    output(gate.envs([("API_TOKEN", "of the host"), ("A_TOKEN", "a"), ("B_TOKEN", "b")]))
        .exits(0)
        .says("secret of .ssh/known_hosts")
        .says("secret of dotfiles/netrc")
        .says("of the suite, a, .")
        .omits(".ssh/key");
}

#[test]
fn git_works_without_its_tokens_over_either_share() {
    let settings = r#"git init -q; git remote add origin https://ci:secret@example.org/a.git; git config include.path ../more
        printf '[http]\nextraheader = AUTHORIZATION: secret\n[user]\nname = tests\n' > more; echo '//a/:_authToken=secret' > .npmrc"#;
    for share in shares() {
        let dir = scratch();
        sh(&dir, settings, &[]);
        let mut command = script(&share, "cat .npmrc; git -c safe.directory='*' config --list");
        command.envs([
            ("GIT_CONFIG_COUNT", "1"),
            ("GIT_CONFIG_KEY_0", "http.extraheader"),
            ("GIT_CONFIG_VALUE_0", "Authorization: secret"),
        ]);
        output(command.current_dir(&dir))
            .exits(0)
            .says("url=https://example.org/a.git\n")
            .says("user.name=tests")
            .omits("secret");
    }
}

#[test]
fn no_set_id_file_is_left_on_the_host_over_either_share() {
    let steps = r#"cp /bin/true changed; chmod 6755 changed; echo more >> old; mkdir group; chmod 2775 group; mkdir group/inner
        perl -e 'use Fcntl; sysopen(F, "made", O_CREAT | O_WRONLY, 04755)'"#;
    for share in shares() {
        let dir = scratch();
        sh(&dir, "touch old; chmod 6755 old", &[]);
        output(script(&[&share[..], &["--rw=."]].concat(), steps).current_dir(&dir)).exits(0);
        assert_eq!(sh(&dir, "find . -type f -perm /6000; stat -c %a changed group", &[]), "755\n2775\n");
    }
}
