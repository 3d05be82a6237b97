<View>
  <Image name="shown" value="$image" />
  <Choices name="label" toName="shown">
    <Choice value="green" />
    <Choice value="red" />
    <Choice value="skip" />
  </Choices>
</View>
