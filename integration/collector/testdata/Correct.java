/** Starts a child in native code, on a thread that then ends, and waits for it late. */
public class Correct {
    static native int start();

    static native int await(int pid);

    public static void main(String[] args) throws Exception {
        System.load("/programs/libcorrect.so");
        System.out.println("ready");
        int[] pid = new int[1];
        Thread starter = new Thread(() -> pid[0] = start());
        starter.start();
        starter.join();
        Thread.sleep(15_000);
        System.out.println("result: status " + await(pid[0]));
        System.in.read();
    }
}
