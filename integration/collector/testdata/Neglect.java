import java.io.File;
import java.util.concurrent.locks.LockSupport;

/** The Java workloads of the collector's suite. Usage: Neglect idle | threads N */
public class Neglect {
    public static void main(String[] args) throws Exception {
        if (args[0].equals("idle")) {
            System.out.println("ready");
            System.in.transferTo(System.out);
            park();
        } else {
            threads(Integer.parseInt(args[1]));
        }
    }

    static void park() {
        for (;;) {
            LockSupport.park();
        }
    }

    /** Fills the pids limit with threads, and asks late for the status of a child. */
    static void threads(int count) throws Exception {
        // Inherited children need pids of their own until they die. A zombie has no command.
        while (ProcessHandle.current().children().anyMatch(child -> child.info().command().isPresent())) {
            Thread.sleep(20);
        }
        Process job = new ProcessBuilder("false").start();
        while (new File("/proc/self/task").list().length < count) {
            Thread thread = new Thread(Neglect::park);
            thread.setDaemon(true);
            thread.start();
        }
        System.out.println("holding");
        System.in.readAllBytes();
        System.out.printf("lost 0 successes and %d failures%n", job.waitFor() == 1 ? 0 : 1);
    }
}
