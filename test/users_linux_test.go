package test

import (
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
)

const onlyOwner = "only to the user who started it"

// curlUser runs plain curl as one user, and gives all that it prints, with the status last.
type curlUser struct{ user *syscall.Credential }

func (c curlUser) run(args ...string) string {
	cmd := exec.Command("curl", append([]string{"-q", "-sS", "--noproxy", "*", "--max-time", "120", "-w", " status=%{response_code}"}, args...)...)
	cmd.Dir, cmd.SysProcAttr = "/", &syscall.SysProcAttr{Credential: c.user}
	cmd.Stdin = strings.NewReader(string(mailWith("one", "one", "\nbody")))
	output, err := cmd.CombinedOutput()
	return fmt.Sprint(string(output), " ", err)
}

func (c curlUser) mail(address string) string {
	return c.run("-v", "smtp://"+address, "--mail-from", "a@shop.example", "--mail-rcpt", "in@shop.example", "-T", "-")
}

func twoUsers(t *testing.T) (owner, other curlUser) {
	if os.Geteuid() != 0 {
		t.Skip("only root can start a process as another user")
	}
	return curlUser{}, curlUser{&syscall.Credential{Uid: 65534, Gid: 65534}}
}

func openToAll() files {
	return files{
		"f/p/echo.py":                 echoMain,
		"f/p/echo.http_trigger.yaml":  "script_path: f/p/echo\nis_flow: false\nroute_path: echo\nhttp_method: post\nauthentication_method: none\nrequest_type: async",
		"f/p/echo.email_trigger.yaml": "script_path: f/p/echo\nis_flow: false\nlocal_part: in",
	}
}

// listeningOn lists the addresses on which a process listens.
func listeningOn(p *process) []string {
	output := must(exec.Command("lsof", "-nPw", "-a", "-p", strconv.Itoa(p.cmd.Process.Pid), "-iTCP", "-sTCP:LISTEN", "-Fn").Output())
	return regexp.MustCompile(`127\.0\.0\.1:\d+`).FindAllString(string(output), -1)
}

func TestPipelineDevServesItsOwnerAndNoOtherUserOnAnyPort(t *testing.T) {
	t.Parallel()
	owner, other := twoUsers(t)
	mailbox := freeAddress()
	w := newWorkspace(t, openToAll())
	w.write(files{"millrace.yaml": fmt.Sprintf("email: {listen: %q}", mailbox)})
	s := w.serve()

	draft := []string{"-X", "PUT", s.routes + "/drafts", "-d", `{"file": "f/p/new.sh", "text": "echo hello"}`}
	for _, request := range [][]string{
		draft, {s.routes + "/jobs/run/p/f/p/echo", "-d", "{}"}, {s.routes + "/query", "-d", `{"sql": "SELECT 1"}`},
		{s.routes + "/runs"}, {s.url + "/pipeline/p"}, {s.url + "/metrics"},
	} {
		contains(t, other.run(request...), "status=403", onlyOwner)
	}
	// The others are the port that commands join, the scripts' endpoints and mail.
	addresses := listeningOn(s.process)
	if len(addresses) != 4 {
		t.Fatalf("the process listens on %v", addresses)
	}
	for _, address := range addresses {
		if address == mailbox {
			contains(t, other.mail(address), "554", onlyOwner)
			continue
		}
		for _, route := range []string{"/api/r/echo", "/api/w/default/jobs/run/p/f/p/echo"} {
			if got := other.run("http://"+address+route, "-d", "{}"); !regexp.MustCompile(`status=(40[134]|501)`).MatchString(got) {
				t.Errorf("%s%s answered another user: %s", address, route, got)
			}
		}
	}
	if _, err := os.Stat(w.path("f/p/new.sh")); err == nil {
		t.Error("another user has written a script")
	}
	w.history().expect("")

	contains(t, owner.run(draft...), "status=200")
	contains(t, owner.run(s.url+"/pipeline/p"), "status=200")
	contains(t, owner.run(s.routes+"/jobs/run_wait_result/p/f/p/echo", "-d", `{"n": 7}`), `"n":7`, "status=200")
	contains(t, owner.run(s.url+"/api/r/echo", "-d", "{}"), "status=201")
	contains(t, owner.mail(mailbox), "status=250")
}

func TestADispatcherServesOtherUsersOnlyIfItHasAToken(t *testing.T) {
	owner, other := twoUsers(t)
	f := newFleet(t, openToAll())
	mailbox, s := freeAddress(), f.site("")
	f.config += fmt.Sprintf("email: {listen: %q}\n", mailbox)
	open := f.program("dispatcher", f.config, "--listen", f.address)
	open.awaitOutput(`"leading"`)
	f.ok("deploy")
	contains(t, other.run(s.routes+"/jobs/run/p/f/p/echo", "-d", "{}"), "status=403", onlyOwner)
	contains(t, other.run(s.url+"/api/r/echo", "-d", "{}"), "status=403", onlyOwner)
	contains(t, other.mail(mailbox), "554", onlyOwner)
	contains(t, other.run(s.url+"/healthz"), "status=200")
	contains(t, owner.run(s.routes+"/runs"), "status=200")
	f.history().expect("")
	terminate(open)

	f.dispatcher()
	contains(t, other.run(s.routes+"/runs"), "status=401")
	contains(t, other.run(s.routes+"/runs", "-H", "Authorization: Bearer "+fleetToken), "status=200")
	contains(t, other.run(s.url+"/api/r/echo", "-d", "{}"), "status=201")
	contains(t, other.mail(mailbox), "status=250")
}
