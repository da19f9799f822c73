public class Leak {
    static native int spawn();

    static native void waitpid(int pid);

    public static void main(String[] args) throws Exception {
        System.load("/programs/libleak.so");
        for (int i = 0; i < 4; i++) {
            // Java reaps this one, though nothing waits for it.
            new ProcessBuilder("/programs/child").inheritIO().start();

            spawn(); // LEAK
            new ProcessBuilder("/programs/child").start(); // FIX

            int pid = spawn();
            waitpid(pid); // FIX
        }
        System.out.println("done");
        Thread.sleep(3_600_000);
    }
}
