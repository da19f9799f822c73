public class Echo {
    public static void main(String[] args) throws Exception {
        System.out.println("ready");
        System.in.transferTo(System.out);
    }
}
